"""What the classifier and the regressor share: parameters, training, saving and explaining."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from streamhik.data.blocks import Block, Source, map_blocks
from streamhik.data.matrix import as_frame, is_dask_frame, is_frame
from streamhik.data.names.selection import READING, Selection
from streamhik.data.sources import as_source, frame_columns, is_stored, needs_reading
from streamhik.data.tables.frame import TextTable, are_texts
from streamhik.estimators import explanation, inputs, plots
from streamhik.estimators.fitting import SCIKIT_LEARN_BYTES, CertifiedEstimator
from streamhik.models.cross_terms import CrossTerm
from streamhik.models.export import export_model
from streamhik.models.model import Model
from streamhik.models.model_file import write_model
from streamhik.models.reasons import Contributions
from streamhik.models.scoring import few_rows, in_parts, open_for, plan_scoring, scoring_map
from streamhik.options import Options
from streamhik.runtime.budget import Budget
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import choose_executor
from streamhik.training.dataset import Dataset
from streamhik.training.prior import Start, continued_options, continued_reading
from streamhik.training.train import train

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ONE_CLASS = (
    'the model gives every training row the same class; try class_weight="balanced", or another'
    " threshold"
)


@dataclass(eq=False, repr=False)
class AdditiveEstimator(CertifiedEstimator):
    """An estimator whose score is a sum of one curve for each feature.

    Parameters
    ----------
    kernel : str or callable, default "hik"
        "hik", "ehik", "ghik", "logistic", "tanh", "chi2", "jensen_shannon", "hellinger", or a
        non-decreasing function g, for the kernel g(min(a, b)). A saved model does not need g.
    tune : bool, default False
        Choose by cross-validation the kernel, weighting, matching, levels and C, where these are
        at their defaults.
    warm_start : bool, default False
        Start each fit from the one before, on the same rows.

    Attributes
    ----------
    n_features_in_ : int
        The width of X.
    feature_names_in_ : ndarray
        The column names, if the data had any.
    matched_ : bool
        Whether each feature has levels of its own.
    tuned_ : dict
        The parameters that `tune` chose.
    """

    C: float | None = Options.C
    _: KW_ONLY
    bias: float | None = Options.bias
    kernel: str | Callable[[Any], Any] = Options.kernel
    gamma: float | None = Options.gamma
    power: float = Options.power
    levels: int | None = Options.levels
    quantizer: str = Options.quantizer
    scale_rows: str | None = Options.scale_rows
    scale_features: bool = Options.scale_features
    match_features: str = Options.match_features
    tf: str | None = Options.tf
    idf: float | None = Options.idf
    crosses: str | int | None = Options.crosses
    tune: bool = False
    warm_start: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> Self:
        """Train.

        Parameters
        ----------
        X : matrix, data frame, list of str, store or path
            The rows. With `y`, strings are texts, one a row.
        y : array or list, optional
            One label or target a row, or for multi-label a 0/1 indicator or lists of labels.
            Stores and text bring their own.
        sample_weight : array, optional
            A factor on C for each row.
        **reading
            How X is read, such as `label`, the column that holds the labels.
            [Python](python.md#input) lists these keywords, among them `weight`, and `validate`,
            `time` and `group`, which say how rows are held out.

        Returns
        -------
        self
            The estimator, fitted.
        """
        source, indicator_width = self._labelled_source(X, y, reading)
        self._train(source, sample_weight, Start(), indicator_width, reading.get("validate"))
        if self._model.one_class:
            warnings.warn(_ONE_CLASS, stacklevel=2)
        self._warn_if_short()
        return self

    def save(self, path: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write the model file that `streamhik.load` and the command line read.

        Parameters
        ----------
        path : path or URL
            Where it goes.
        overwrite : bool, default True
            Replace a model that is there. No other file is ever replaced.
        """
        check_is_fitted(self)
        write_model(self._model, os.fspath(path), overwrite)

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model as [SQL or ONNX](export.md), which run without Python.

        Parameters
        ----------
        path : path or URL
            Where it goes. It ends in .sql or .onnx.
        overwrite : bool, default False
            Replace a file that is there. A store, a model or a calibration is never replaced.
        """
        check_is_fitted(self)
        export_model(self._model, os.fspath(path), overwrite)

    def top_features(self, n: int = 10, label: Any = None) -> dict[Any, float]:
        """List the most influential features.

        Parameters
        ----------
        n : int, default 10
            How many.
        label : optional
            The class whose score is meant. By default, any.

        Returns
        -------
        dict
            From feature to influence, largest first.
        """
        check_is_fitted(self)
        return {
            self._model.terms().name(f): value
            for f, value in explanation.top_features(self._model, n, label)
        }

    def explain(self, X: Any, row: int = 0, label: Any = None) -> dict[Any, float]:
        """Split one row's score among its features.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        row : int, default 0
            Which of them, counted from 0.
        label : optional
            The class whose score is meant. By default, the row's best.

        Returns
        -------
        dict
            From feature to what it adds to the score, largest first.
        """
        check_is_fitted(self)
        block, words = explanation.spelled_row(self._model, partial(self._opened, X), row)
        _, _, terms = explanation.contributions(self._model, block, label)
        return {self._model.terms().name(feature, words): term for feature, term in terms}

    def contributions(self, X: Any, label: Any = None, **reading: Any) -> Contributions:
        """Split every row's score into a baseline and terms, as `predict --reasons` does.

        A term is a column, a cross or a word. It is measured from the average training row.

        Parameters
        ----------
        X : matrix, data frame, store or path
            The rows.
        label : optional
            The class whose score is meant. By default the larger of two, or else each row's best.
        **reading
            How X is read, where that differs from training, such as `date_format`.

        Returns
        -------
        names : list
            Of the terms.
        values : ndarray
            (rows, terms): what each adds.
        baselines : ndarray
            For each row, the average training row's score.
        """
        check_is_fitted(self)
        apply = partial(self._stacked, X=X, **reading)
        return explanation.all_contributions(self._model, label, apply)

    def curve(self, feature: Any) -> tuple[np.ndarray, np.ndarray]:
        """Give a feature's curve from value to score.

        Parameters
        ----------
        feature : int or str
            Its id or name.

        Returns
        -------
        values, scores : ndarray
            Its value at each level, and what it adds there to `decision_function`.
        """
        check_is_fitted(self)
        terms = self._model.terms()
        term = terms[terms.find(feature)]
        if isinstance(term, CrossTerm):
            raise StreamhikError(
                f"{term.name!r} is a cross, and has no one curve; plot_curves draws it"
            )
        kept = (term.values != 0) | term.scores.any(axis=1)  # a zero that adds nothing has no level
        return term.values[kept], self._as_scores(term.scores[kept], absent=0)

    def plot_curves(self, features: Sequence[Any] | None = None, label: Any = None) -> "Figure":
        """Draw what columns add to the score, relative to the average training row.

        Parameters
        ----------
        features : list, optional
            Names of columns, or features' ids or names. By default the six most influential.
        label : optional
            The class whose score is meant. By default, those that they move most.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each column.
        """
        check_is_fitted(self)
        return plots.curves(self._model, features, label)

    def plot_gap(self) -> "Figure":
        """Draw the relative duality gap by pass.

        Returns
        -------
        matplotlib.figure.Figure
            The gap, and `tol`.
        """
        check_is_fitted(self)
        return plots.gap(self._model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _labelled_source(
        self, X: Any, y: Any, reading: dict[str, Any], model: Model | None = None
    ) -> tuple[Source, int | None]:
        """Open the rows for a fit or an update of `model`, and give an indicator y's width."""
        checked = inputs.checked_reading(reading, [*READING, "validate"])
        selected = {name: value for name, value in checked.items() if name != "validate"}
        self._options()  # refused before a table is read
        X = as_frame(X)
        if y is not None and are_texts(X):
            X = TextTable(X, model.columns if model else None)
            selected["text"] = X.headers
        if model:
            selected |= continued_reading(model, selected.get("multilabel", False))
            if not is_stored(X) and not (
                model.columns and (isinstance(X, TextTable) or frame_columns(X))
            ):
                X = inputs.checked_matrix(self, X)
                if X.shape[1] < model.n_columns or model.columns:  # a wider one has new features
                    inputs.require_width(self, model, X)
        selected["training"] = True
        selection = Selection.of(**selected)
        remembered = y is None and selection.like and selection.like.label
        if is_stored(X) or (is_frame(X) and (selection.asked.label is not None or remembered)):
            scratch = self.scratch and os.fspath(self.scratch)
            return as_source(X, y, scratch=scratch, **selected), None
        rows = X if needs_reading(X, selection) else inputs.checked_matrix(self, X)
        if not isinstance(X, TextTable):  # on a copy, so that a refused fit changes nothing
            validate_data(
                type(self)(), X.head(0) if is_dask_frame(X) else X, y, skip_check_array=True
            )
        y = self._checked_y(y, selection.asked.multilabel)
        return as_source(rows, y, frame_columns(X), **selected), inputs.indicator_width(y)

    def _checked_y(self, y: Any, multilabel: bool) -> Any:
        return inputs.checked_labels(y, multilabel)

    def _opened(self, X: Any, last_cells: dict[str, Any] | None = None, **reading: Any) -> Source:
        model, columns = self._model, self._model.columns
        X = as_frame(X)
        if columns and columns.is_one_text and not reading and are_texts(X):
            return open_for(model, TextTable(X, columns), last_cells=last_cells)
        from_files = columns is not None and columns.origin != "frame"
        by_name = from_files or (columns is not None and is_dask_frame(X))
        # A matrix's columns are the places of a model's one vector, and match no other list.
        is_matched = columns is not None and columns.sparse and not is_frame(X)
        if reading or is_stored(X) or is_matched or (by_name and frame_columns(X)):
            return open_for(model, X, last_cells=last_cells, **reading)
        if not from_files:  # scikit-learn's rule for names
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
            if columns and needs_reading(X, Selection(like=columns)):
                return open_for(model, X, last_cells=last_cells)
        matrix = inputs.checked_matrix(self, X)
        inputs.require_width(self, model, matrix)
        return as_source(matrix, predicting=True)

    def _stacked(
        self, function: Callable[[Model, Block], np.ndarray], X: Any, **reading: Any
    ) -> np.ndarray:
        return stacked(self._by_block(function, X, reading))

    def _by_block(
        self,
        function: Callable[[Model, Block], Any],
        X: Any,
        reading: dict[str, Any],
        places: int | None = None,
    ) -> list[Any]:
        """Apply a function that takes so many `places` for a row's scores, or by default all."""
        model = self.__dict__.get("_model")
        columns = model and model.columns
        unnamed = not (columns and (columns.origin == "frame" or columns.sparse))
        if model and unnamed and not reading and (block := few_rows(X, model, places)) is not None:
            return in_parts(function, model, block)
        check_is_fitted(self)
        source = self._opened(X, **inputs.checked_for_scoring(reading))
        budget = None if self.memory is None else Budget(self.memory, SCIKIT_LEARN_BYTES)
        model, executor = self._model, choose_executor(self.n_jobs)
        executor, budget = plan_scoring(model, source, budget, executor, ranks=False)
        return list(scoring_map(function, model, source, executor, budget, places))

    def _score_weights(
        self, X: Any, sample_weight: Any, reading: dict[str, Any]
    ) -> np.ndarray | None:
        """Multiply `sample_weight` by the model's column of weights, if X has it."""
        check_is_fitted(self)
        given = inputs.checked_weights(sample_weight)
        columns = self._model.columns
        if not (columns and columns.weight and (is_stored(X) or is_frame(X))):
            return given
        source = open_for(self._model, X, weighing="all", **inputs.checked_for_scoring(reading))
        if not source.schema.weighted:
            return given
        threads = choose_executor(self.n_jobs)
        own = np.concatenate([*map_blocks(attrgetter("weights"), source, threads, "weigh")])
        check_consistent_length(own, given)
        return own if given is None else own * given

    def _dataset(
        self, source: Source, options: Options, sample_weight: Any, validate: Any, start: Start
    ) -> Dataset:
        weights = inputs.checked_weights(sample_weight)
        validation = inputs.checked_validation(source, validate, options.scratch)
        if start.model:
            # An option that the last call gave, and this one does not, was reset by the user.
            # `tol` is never inherited, and one that is not given is a tree's to choose.
            options = replace(options, given=options.given | self._given - {"tol"})
            options = continued_options(start.model, options)
        executor = choose_executor(self.n_jobs)
        return Dataset.of(source, options, executor, weights, validation, start, SCIKIT_LEARN_BYTES)

    def _train(
        self, source: Source, sample_weight: Any, start: Start, width: int | None, validate: Any
    ) -> None:
        """Train on the source, and take on the model. `width` is that of an indicator y."""
        warm = self.warm_start and not start.model
        alphas = (getattr(self, "_alphas", None) or {}) if warm else None
        chosen: dict[str, Any] = self.tuned_ if start.model else {}
        asked = self._options()
        data = self._dataset(source, asked, sample_weight, validate, start)
        model, _, tuned, _ = train(data, self.tune and not start.model, alphas)
        self._adopt(replace(model, indicator_width=width) if width else model)
        self._alphas = alphas
        self._given: frozenset[str] = asked.given
        self.tuned_: dict[str, Any] = tuned.choice if tuned else chosen

    def _adopt(self, model: Model) -> None:
        self._model: Model = model
        self.intercept_ = model.intercepts
        self._given = model.options.given  # until `_train` knows better
        self.matched_ = bool(model.pipeline.own)
        self.tuned_ = {}
        self.n_features_in_ = len(model.columns.names) if model.columns else model.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if model.columns:
            self.feature_names_in_ = np.array(model.columns.names, object)
        self._adopt_certificate(model.certificate)

    def _as_scores(self, scores: np.ndarray, absent: int) -> np.ndarray:
        return scores[:, 0]


def stacked(parts: list[Any]) -> Any:
    """Join the results of blocks, dense or sparse."""
    if len(parts) == 1:
        return parts[0]
    return sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)
