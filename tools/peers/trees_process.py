"""Fit boosted trees to a CSV, and print their score on another with the seconds that it took.

It runs in a peer's own environment, so it imports nothing else of ours.
"""

import json
import sys
import time
import timeit
from statistics import median

import pandas as pd
from sklearn.metrics import roc_auc_score


def _learner(name: str, kind: str):
    if name == "EBM":
        from interpret import glassbox

        return getattr(glassbox, f"ExplainableBoosting{kind}")(n_jobs=-1)
    import lightgbm

    trees = 600 if "600" in name else 100
    return getattr(lightgbm, f"LGBM{kind}")(n_estimators=trees, verbose=-1)


def _read(path: str, codes: bool) -> tuple[pd.DataFrame, pd.Series]:
    X = pd.read_csv(path)
    y = X.pop("label")
    categories = X.columns if codes else X.select_dtypes(exclude="number").columns
    return X.astype(dict.fromkeys(categories, "category")), y


def fit_seconds(learner, X: pd.DataFrame, y: pd.Series, fits: int) -> float:
    """The median time of a fit on a frame."""
    return median(timeit.repeat(lambda: learner.fit(X, y), "gc.enable()", number=1, repeat=fits))


def main(name: str, train: str, test: str, metric: str, codes: str, fits: str = "") -> None:
    """With a number of `fits`, print only the time of one."""
    learner = _learner(name, "Regressor" if metric == "r2" else "Classifier")
    if fits:
        print(fit_seconds(learner, *_read(train, codes == "True"), int(fits)))
        return
    learner.fit(*_read(train, codes == "True"))
    start = time.perf_counter()
    X, y = _read(test, codes == "True")
    if metric == "roc_auc":
        score = roc_auc_score(y, learner.predict_proba(X)[:, 1])
    else:
        score = learner.score(X, y)
    print(json.dumps([score, time.perf_counter() - start]))


if __name__ == "__main__":
    main(*sys.argv[1:])
