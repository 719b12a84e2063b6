"""Annotation by nearest neighbours under several matched distances."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from streamhik.calibration.learning import tags as jec
from streamhik.calibration.views.layout import ViewSchema
from streamhik.calibration.views.sets import as_views, labels_of, paired
from streamhik.data.views import PathOptions, View
from streamhik.estimators.fitting import seed_of
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor


@dataclass(eq=False, repr=False)
class TagTransfer(BaseEstimator):
    """Give a row the tags of its nearest training rows (JEC), after matching the distances.

    Parameters
    ----------
    metrics : str, callable or list of them, default "l1"
        One for each view, or one for all: "l1", "l2", "sqeuclidean", "chi2", "precomputed", or a
        function from two blocks of rows to their distances.
    template : int, str or None, default "cv"
        As in `MultiKernelClassifier`. "scaled" divides each distance by its mean, and "cv" chooses
        by the leave-one-out F1 on a sample of training rows.
    n_neighbors : int, default 5
        How many training rows are consulted.
    n_tags : int, default 5
        How many tags a row is given at most.
    exact : bool, optional
        Summarise every distance, or only sampled pairs. By default, whichever is quicker.
    random_state : int, RandomState or None, default 0
        Seeds the samples.
    n_jobs : int, optional
        Threads that work in this process; -1 is every core. By default `OMP_NUM_THREADS`, or
        every core. An open Dask cluster computes the blocks.

    Attributes
    ----------
    classes_ : ndarray of shape (tags,)
        The sorted tags; for an indicator matrix, its column numbers.
    template_ : int or str
        The template used.
    template_scores_ : dict
        Each candidate's F1 under "cv".
    rank_error_ : float
        The largest rank error among the distances' summaries.
    """

    metrics: object = "l1"
    template: int | str | None = "cv"
    _: KW_ONLY
    n_neighbors: int = 5
    n_tags: int = 5
    exact: bool | None = None
    random_state: int | np.random.RandomState | None = 0
    n_jobs: int | None = None

    def fit(self, views: object, tags: Any = None) -> "TagTransfer":
        """Match the distances, and keep the training rows with their tags.

        Parameters
        ----------
        views : list, dict or single view
            Stores, paths or matrices with the same rows.
        tags : list of lists, or 0/1 matrix, optional
            Each row's tags. Multi-label stores and text bring their own.

        Returns
        -------
        TagTransfer
            This estimator, fitted.
        """
        for name in ("n_neighbors", "n_tags"):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and int(value) > 0):
                raise StreamhikError(f"{name} must be a positive whole number, not {value!r}")
        opened = as_views(views, PathOptions(self.n_jobs, multilabel=True))
        specs, opened = paired(self.metrics, opened)
        labels, indptr = _tags(opened, tags)
        if not len(labels):
            raise StreamhikError("no training row has a tag; expected some")
        is_matrix = getattr(tags, "ndim", 1) == 2
        classes = np.arange(tags.shape[1]) if is_matrix else np.unique(labels)
        self.tagger_ = jec.Tagger.fit(
            opened,
            [jec.metric(spec) for spec in specs],
            _marks(classes, labels, indptr),
            self.template,
            self.n_neighbors,
            self.n_tags,
            self.exact,
            seed_of(self.random_state),
            choose_executor(self.n_jobs),
        )
        calibration = self.tagger_.calibration
        self.classes_, self.rank_error_ = classes, calibration.rank_error
        self.template_, self.template_scores_ = calibration.template, calibration.scores
        self._form = "sparse" if sp.issparse(tags) else "dense" if is_matrix else "lists"
        return self

    def kneighbors(self, views: object) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest training rows. Ties go to the first.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.

        Returns
        -------
        distances : ndarray of shape (rows, n_neighbors)
            The summed matched distances, rising.
        indices : ndarray of shape (rows, n_neighbors)
            The numbers of those training rows.
        """
        opened = self._views(views)
        return self.tagger_.nearest(opened, self.n_neighbors, choose_executor(self.n_jobs))

    def predict(self, views: object) -> list[list[object]] | np.ndarray | sp.csr_array:
        """The tags of each row, in the form that `fit` got.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.

        Returns
        -------
        list of lists, ndarray or sparse matrix
            Lists with the best tag first, or a 0/1 matrix of shape (rows, tags).
        """
        given = self._transfer(views)
        if self._form == "lists":
            return [
                row.tolist() for row in np.split(self.classes_[given.indices], given.indptr[1:-1])
            ]
        return given.sorted_indices() if self._form == "sparse" else given.toarray()

    def evaluate(self, views: object, tags: object = None) -> dict[str, float]:
        """Compare the predicted tags with the true ones.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.
        tags : list of lists, or 0/1 matrix, optional
            Each row's tags. Multi-label stores and text bring their own.

        Returns
        -------
        dict
            `precision` and `recall`, averaged over the tags that occur, and how many tags were
            `recalled` at least once.
        """
        opened = self._views(views)
        labels, indptr = _tags(opened, tags)
        given = self._transfer(opened)
        if len(labels) and (labels.dtype.kind == "U") != (self.classes_.dtype.kind == "U"):
            raise StreamhikError(
                f"expected tags of the same type as in fit, like {self.classes_[0]}"
            )
        known = np.union1d(self.classes_, labels)
        return jec.evaluate(
            _marks(known, labels, indptr), _marks(known, self.classes_[given.indices], given.indptr)
        )

    def score(self, views: object, tags: object = None) -> float:
        """The F1 of `evaluate`'s precision and recall.

        Parameters
        ----------
        views : list, dict or single view
            The rows, in views like those of `fit`.
        tags : list of lists, or 0/1 matrix, optional
            Each row's tags. Multi-label stores and text bring their own.

        Returns
        -------
        float
            From 0 to 1.
        """
        return jec.f1(self.evaluate(views, tags))

    def _views(self, views: object) -> list[View]:
        check_is_fitted(self)
        options = PathOptions(self.n_jobs, multilabel=True)
        return ViewSchema.of(self.tagger_.views).open(views, options)

    def _transfer(self, views: object) -> sp.csr_array:
        _, neighbours = self.kneighbors(views)
        return jec.transfer(self.tagger_.tags, neighbours, self.n_tags)


def _tags(views: list[View], tags: object) -> tuple[np.ndarray, np.ndarray]:
    labels, indptr = labels_of(views, tags, multilabel=True)
    if labels is None:
        raise StreamhikError("the views have no tags; expected lists of tags or a 0/1 matrix")
    return labels, np.arange(len(labels) + 1) if indptr is None else indptr


def _marks(classes: np.ndarray, labels: np.ndarray, indptr: np.ndarray) -> sp.csr_array:
    parts = (np.ones(len(labels), np.int64), classes.searchsorted(labels), indptr.copy())
    return sp.csr_array(parts, shape=(len(indptr) - 1, len(classes)))
