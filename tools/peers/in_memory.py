"""The learners of the ICD study, on matrices in memory. Each is tuned by the same search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from liblinear import liblinearutil
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.kernel_approximation import AdditiveChi2Sampler
from sklearn.svm import SVC

import streamhik
from tools.peers import linear
from tools.peers.tuning import climb, powers


class Learner(NamedTuple):
    tune: Callable[..., dict]  # (X, y, folds) to settings
    fit: Callable[..., Callable]  # (X, y, **settings) to a predictor


def _after(transformer: type, learner: Learner) -> Learner:
    def fit(X, y, **settings) -> Callable:
        fitted = transformer().fit(X)
        predict = learner.fit(fitted.transform(X), y, **settings)
        return lambda X: predict(fitted.transform(X))

    return Learner(lambda X, *rest: learner.tune(transformer().fit_transform(X), *rest), fit)


def _fit_liblinear(X, y, C: float, bias: int) -> Callable:
    return linear.fit(liblinearutil.problem(y, X), C, bias)


def _tune_kernel_cost(score: Callable[[float, np.ndarray], float], X, folds: list) -> dict:
    start = 2.0 ** round(np.log2(2 * X.shape[0] / X.sum()))
    grid = {"C": powers(2, -30, 10)}
    return climb(lambda C: np.mean([score(C, held) for held in folds]), grid, C=start)


def _tune_libsvm(X, y, folds: list) -> dict:
    K = streamhik.gram(X).compute()

    def score(C: float, held: np.ndarray) -> float:
        model = SVC(C=C, kernel="precomputed").fit(K[np.ix_(~held, ~held)], y[~held])
        return model.score(K[np.ix_(held, ~held)], y[held])

    return _tune_kernel_cost(score, X, folds)


def _fit_libsvm(X, y, C: float) -> Callable:
    model = SVC(C=C, kernel="precomputed").fit(streamhik.gram(X).compute(), y)
    return lambda test: model.predict(streamhik.gram(test, X).compute())


def _tune_ours(X, y, folds: list) -> dict:
    def score(C: float, held: np.ndarray) -> float:
        return np.mean(_fit_ours(X[~held], y[~held], C=C)(X[held]) == y[held])

    return _tune_kernel_cost(score, X, folds)


def _fit_ours(X, y, **options) -> Callable:
    return streamhik.HIKClassifier(**options).fit(X, y).predict


def _untuned(**options) -> Learner:
    return Learner(lambda *_: {}, lambda X, y: _fit_ours(X, y, **options))


_LIBLINEAR = Learner(linear.tune, _fit_liblinear)
_OURS = Learner(_tune_ours, _fit_ours)

LEARNERS = {
    "streamhik, HIK": _untuned(tf="raw"),
    "streamhik, the paper's defaults": _untuned(quantizer="uniform", levels=3, C=1e-3),
    "streamhik, eHIK": _untuned(kernel="ehik", tf="raw"),
    "streamhik, chi-squared": _untuned(kernel="chi2", tf="raw"),
    "streamhik, C tuned": _OURS,
    "streamhik on tf-idf rows, C tuned": _after(TfidfTransformer, _OURS),
    "LIBLINEAR, tuned": _LIBLINEAR,
    "LIBLINEAR on tf-idf rows, tuned": _after(TfidfTransformer, _LIBLINEAR),
    "AdditiveChi2Sampler and LIBLINEAR, tuned": _after(AdditiveChi2Sampler, _LIBLINEAR),
    "LIBSVM on the exact HIK, tuned": Learner(_tune_libsvm, _fit_libsvm),
}
