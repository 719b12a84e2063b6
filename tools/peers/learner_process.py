"""Fit one learner on each split in a file, and print its mean score and seconds.

It runs in a peer's own environment, so it imports nothing else of ours.
"""

import json
import sys
import time
import warnings

import numpy as np
import scipy.sparse as sp


def _streamhik(X, regression: bool, tune: bool = False):
    import streamhik

    return (streamhik.HIKRegressor if regression else streamhik.HIKClassifier)(tune=tune)


def _liblinear(X, regression: bool):
    """Columns are standardised, and sparse counts get tf-idf. Three folds choose C."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC, LinearSVR

    svm = LinearSVR(loss="squared_epsilon_insensitive") if regression else LinearSVC()
    Cs = 10.0 ** (np.arange(-1, 3) if sp.issparse(X) else np.arange(-4, 2))
    search = GridSearchCV(svm, {"C": Cs}, cv=KFold(3, shuffle=True, random_state=0), n_jobs=-1)
    scaler = TfidfTransformer(sublinear_tf=True) if sp.issparse(X) else StandardScaler()
    if regression:
        search = TransformedTargetRegressor(search, transformer=StandardScaler())
    return make_pipeline(scaler, search)


def _ebm(X, regression: bool):
    from interpret import glassbox

    kind = "Regressor" if regression else "Classifier"
    return getattr(glassbox, f"ExplainableBoosting{kind}")(interactions=0, outer_bags=2, n_jobs=-1)


def _lightgbm(X, regression: bool):
    import lightgbm

    # Without a penalty on the leaves it diverges on rare classes.
    return (lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier)(
        reg_lambda=1, verbose=-1
    )


LEARNERS = {
    "streamhik": _streamhik,
    "`--tune`": lambda X, regression: _streamhik(X, regression, tune=True),
    "LIBLINEAR, tuned": _liblinear,
    "EBM": _ebm,
    "LightGBM": _lightgbm,
}


def main(name: str, path: str) -> None:
    warnings.simplefilter("ignore")
    data = np.load(path)
    X, y = data["X"] if "X" in data else sp.load_npz(path), data["y"]
    regression, scores, seconds = bool(data["regression"]), [], []
    y = y if regression else np.unique(y, return_inverse=True)[1]
    if LEARNERS[name] is _streamhik or "tune" in name:
        _streamhik(X, regression).fit(X[::50], y[::50])  # loads its compiled loops
    for held in data["held"]:
        learner, rows = LEARNERS[name](X, regression), X[~held]
        start = time.perf_counter()
        learner.fit(rows, y[~held])
        seconds.append(time.perf_counter() - start)
        scores.append(learner.score(X[held], y[held]))
    print(json.dumps([np.mean(scores), np.mean(seconds)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
