"""Annotation by nearest neighbours under several matched distances."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from streamhik.calibration.gram.views import View, as_in_training, as_views, paired, stored_labels
from streamhik.calibration.learning import tags as jec
from streamhik.data.labels import as_labels
from streamhik.estimators.fitting import seed_of
from streamhik.runtime.errors import StreamhikError


class TagTransfer(BaseEstimator):
    """Give a row the tags of its nearest training rows (JEC), after matching the distances.

    Parameters
    ----------
    metrics : one for each view, or one for all: "l1", "l2", "sqeuclidean", "chi2", "precomputed",
        or a function from two blocks of rows to their distances.
    template : as in `MultiKernelClassifier`. "scaled" divides each distance by its mean, and "cv"
        chooses by the leave-one-out F1 on a sample of training rows.
    n_neighbors, n_tags : how many rows are consulted, and how many tags are given at most.
    exact : summarise every distance, or only sampled pairs. By default, sample beyond 65,536 rows.
    random_state : seeds the samples.

    Attributes
    ----------
    classes_ : the sorted tags; for an indicator matrix, its column numbers.
    template_, template_scores_ : the template used, and each candidate's F1 under "cv".
    rank_error_ : the largest rank error among the distances' summaries.
    """

    def __init__(
        self,
        metrics: Any = "l1",
        template: int | str | None = "cv",
        *,
        n_neighbors: int = 5,
        n_tags: int = 5,
        exact: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.metrics = metrics
        self.template = template
        self.n_neighbors = n_neighbors
        self.n_tags = n_tags
        self.exact = exact
        self.random_state = random_state

    def fit(self, views: Any, tags: Any = None) -> "TagTransfer":
        """`tags` are lists or a 0/1 matrix. Multi-label stores and text bring their own."""
        for name in ("n_neighbors", "n_tags"):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and int(value) > 0):
                raise StreamhikError(f"{name} must be a positive whole number, not {value!r}")
        specs, opened = paired(self.metrics, as_views(views, multilabel=True))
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
        )
        calibration = self.tagger_.calibration
        self.classes_, self.rank_error_ = classes, calibration.rank_error
        self.template_, self.template_scores_ = calibration.template, calibration.scores
        self._form = "sparse" if sp.issparse(tags) else "dense" if is_matrix else "lists"
        return self

    def kneighbors(self, views: Any) -> tuple[np.ndarray, np.ndarray]:
        """The summed distances to each row's nearest training rows, and those rows' numbers."""
        opened = self._views(views)
        return self.tagger_.nearest(opened, self.n_neighbors)

    def predict(self, views: Any) -> Any:
        """Tags in the form that `fit` got: a 0/1 matrix, or lists with the best tag first."""
        given = self._transfer(views)
        if self._form == "lists":
            return [
                row.tolist() for row in np.split(self.classes_[given.indices], given.indptr[1:-1])
            ]
        return given.sorted_indices() if self._form == "sparse" else given.toarray()

    def evaluate(self, views: Any, tags: Any = None) -> dict[str, float]:
        """`precision` and `recall`, averaged over the tags that occur, and the tags `recalled`."""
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

    def score(self, views: Any, tags: Any = None) -> float:
        """The F1 of `evaluate`'s precision and recall."""
        return jec.f1(self.evaluate(views, tags))

    def _views(self, views: Any) -> list[View]:
        check_is_fitted(self)
        return as_in_training(views, self.tagger_.calibration.names, multilabel=True)

    def _transfer(self, views: Any) -> sp.csr_array:
        _, neighbours = self.kneighbors(views)
        return jec.transfer(self.tagger_.tags, neighbours, self.n_tags)


def _tags(views: list[View], tags: Any) -> tuple[np.ndarray, np.ndarray]:
    rows = views[0].shape[0]
    labels, indptr = stored_labels(views) if tags is None else as_labels(tags, rows, True)
    if labels is None:
        raise StreamhikError("the views have no tags; expected lists of tags or a 0/1 matrix")
    return labels, np.arange(rows + 1) if indptr is None else indptr


def _marks(classes: np.ndarray, labels: np.ndarray, indptr: np.ndarray) -> sp.csr_array:
    parts = (np.ones(len(labels), np.int64), classes.searchsorted(labels), indptr.copy())
    return sp.csr_array(parts, shape=(len(indptr) - 1, len(classes)))
