"""What the estimators share around a fit: its options, its memory, and how it ended."""

import inspect
import os
import re
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from streamhik.options import REGRESSION_LOSSES, TABLE, Options
from streamhik.runtime.errors import warn
from streamhik.solvers.certificate import Certificate

SCIKIT_LEARN_BYTES = 100 << 20  # what importing it adds to the process, out of `memory`
_SECTION = re.compile(r"^(\w+)\n-+\n(.*?)(?:\n\n|\Z)", re.MULTILINE | re.DOTALL)  # of numpydoc

E = TypeVar("E", bound="CertifiedEstimator")


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def documented(estimator: type[E]) -> type[E]:
    """Complete a class's docstring from those of its bases, and from the table of options."""
    own = inspect.cleandoc(estimator.__doc__ or "")
    sections = {"Parameters": {name: _numpydoc(name) for name in TABLE}, "Attributes": {}}
    for base in reversed(estimator.__mro__):
        doc = inspect.cleandoc(base.__doc__ or "") if issubclass(base, CertifiedEstimator) else ""
        for title, text in _SECTION.findall(doc):
            sections[title] |= {item.split()[0]: item for item in re.split(r"\n(?=\S)", text)}
    known = sections["Parameters"]
    parameters = [known.get(name, name) for name in inspect.signature(estimator).parameters]
    lines = [_SECTION.sub("", own), "Parameters\n----------", *parameters]
    lines += ["\nAttributes\n----------", *sections["Attributes"].values()]
    estimator.__doc__ = "\n".join(lines)
    return estimator


def _numpydoc(name: str) -> str:
    option = TABLE[name]
    choices = ", ".join(map(repr, option.check.choices))
    kind = f"{{{choices}}}" if choices else option.check.kind.__name__
    default = "optional" if option.default is None else f"default {option.default!r}"
    unset = f" By default {option.unset}." if option.unset else ""
    return f"{name} : {kind}, {default}\n    {option.help}{unset}"


def is_logistic(classifier: "CertifiedEstimator") -> bool:
    fitted = getattr(classifier, "_model", None) or getattr(classifier, "model_", None)
    if (fitted.options if fitted else classifier).loss != "logistic":
        raise AttributeError('probabilities need a model trained with loss="logistic"')
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class CertifiedEstimator(BaseEstimator):
    """An estimator whose parameters include some of `Options`, and whose fit is certified.

    Parameters
    ----------
    loss : {"squared_hinge", "hinge", "logistic"}, default "squared_hinge"
        What a row on the wrong side of the margin pays. "logistic" gives probabilities.
    class_weight : dict or "balanced", optional
        A factor on C for each label.
    memory : int or str, optional
        Bound on peak memory, in bytes or as in "2GB", not counting the caller's own arrays.
    random_state : int, RandomState or None, default 0
        The same data, parameters and integer give the same model.
    n_jobs : int, optional
        Threads that work in this process; -1 is every core. By default `OMP_NUM_THREADS`, or
        every core.

    Attributes
    ----------
    C_ : float
        The C that was used.
    n_iter_ : int
        Passes over the rows.
    gap_, primal_, dual_ : float
        The model's relative duality gap, and the two objectives that certify it.
    converged_ : bool
        Whether the gap is within `tol`.
    """

    loss: str = Options.loss
    tol: float | None = Options.tol
    max_passes: int = Options.max_passes
    memory: int | str | None = Options.memory
    scratch: str | os.PathLike[str] | None = Options.scratch
    random_state: int | np.random.RandomState | None = Options.seed
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _options(self) -> Options:
        chosen = {name: value for name, value in vars(self).items() if name in TABLE}
        chosen["scratch"] = self.scratch and os.fspath(self.scratch)
        if self.tol is None:
            del chosen["tol"]
        return Options(seed=seed_of(self.random_state), regression=is_regressor(self), **chosen)

    def _adopt_options(self, options: Options) -> Self:
        chosen = {name: getattr(options, name) for name in vars(self) if name in TABLE}
        if options.regression:
            chosen["loss"] = REGRESSION_LOSSES[options.loss]
        return self.set_params(random_state=options.seed, **chosen)

    def _adopt_certificate(self, certificate: Certificate) -> None:
        self._certificate = certificate
        self.C_, self.n_iter_ = certificate.C, certificate.passes
        self.primal_, self.dual_ = certificate.primal, certificate.dual
        self.gap_, self.converged_ = certificate.gap, certificate.converged

    def _warn_if_short(self) -> None:
        """Call from `fit`, so that the warning points at the user's line."""
        if not self.converged_:
            model = getattr(self, "_model", None)
            tol = model.options.tol if model else self.tol or Options.tol
            message = self._certificate.shortfall(tol, self.max_passes)
            warn(message, ConvergenceWarning, stacklevel=3)
