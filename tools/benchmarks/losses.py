"""Probabilities and regression, beside linear models, boosted trees and Vowpal Wabbit."""

from sklearn import datasets
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamhik import HIKClassifier, HIKRegressor
from tools.corpora.tables import mlbench
from tools.harness import table
from tools.peers import vowpal
from tools.session import LIMIT_400MB, Session, accuracy_of, command, megabytes, work_folder


def tables(session: Session) -> None:
    regressors = {
        "streamhik": HIKRegressor(),
        "Linear": make_pipeline(StandardScaler(), Ridge()),
        "HistGradientBoosting": HistGradientBoostingRegressor(random_state=0),
    }
    classifiers = {
        "streamhik": HIKClassifier(loss="logistic"),
        "Linear": make_pipeline(StandardScaler(), LogisticRegression()),
        "HistGradientBoosting": HistGradientBoostingClassifier(random_state=0),
    }
    targets = {
        "Ozone": mlbench("Ozone", "V4"),
        "Friedman 1 (synthetic)": datasets.make_friedman1(2000, noise=1, random_state=0),
        "Diabetes": datasets.load_diabetes(return_X_y=True),
    }
    classes = {
        "Breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "Digits": datasets.load_digits(return_X_y=True),
    }
    rows = [[name, "R²", *_scores(regressors, data, "r2")] for name, data in targets.items()]
    rows += [
        [name, "Log loss", *_scores(classifiers, data, "neg_log_loss")]
        for name, data in classes.items()
    ]
    session.publish("losses", table(["Data", "Metric", *regressors], rows))


def logistic(session: Session) -> None:
    data = session.dataset("lines")
    with work_folder() as folder:
        model, flags = folder / "hik.model", ["--loss", "logistic", "--memory", "400MB"]
        command("train", data.text("test"), model, *flags)  # compiles
        run, report = command("train", data.text("train"), model, *flags, data_limit=LIMIT_400MB)
        loss = accuracy_of(model, data.text("test"), "log_loss")
        ours = [f"{loss:.4f}", megabytes([run]), report["passes"], f"{report['gap']:.1e}"]
        rows = [[f"streamhik `{' '.join(flags)}`", *ours]]
        if session.peers:  # more passes overfit
            trained = vowpal.train_untuned(data, 1, folder)
            loss = vowpal.log_loss(folder / "model", vowpal.plain_examples(data, "test"))
            rows.append(["Vowpal Wabbit", f"{loss:.4f}", megabytes([trained.run]), 1, ""])
    session.publish("logistic", table(["Trainer", "Log loss", "Peak MB", "Passes", "Gap"], rows))


def _scores(models: dict[str, BaseEstimator], data: tuple, scoring: str) -> list[str]:
    folds, sign = KFold(5, shuffle=True, random_state=0), -1 if scoring.startswith("neg") else 1
    scores = (cross_val_score(m, *data, cv=folds, scoring=scoring) for m in models.values())
    return [f"{sign * each.mean():.3f}" for each in scores]
