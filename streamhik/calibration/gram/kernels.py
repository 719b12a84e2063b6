"""Kernels and distances by name, as functions of two blocks of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhik.calibration.gram.sums import (
    HARMONIC,
    MINIMUM,
    PRODUCT,
    cross_sums,
    pair_sums,
    self_sums,
)
from streamhik.data.views import FloatRows, dense
from streamhik.runtime.errors import StreamhikError

_SUMS = {"hik": MINIMUM, "chi2": HARMONIC, "linear": PRODUCT, "poly": PRODUCT}
# Each distance is s(x, x) + s(y, y) - 2 s(x, y) for one of the sums; "l2" is its square root.
DISTANCES = {"l1": MINIMUM, "l2": PRODUCT, "sqeuclidean": PRODUCT, "chi2_distance": HARMONIC}
_EXPONENTIALS = {
    "rbf": "sqeuclidean",
    "exp_l1": "l1",
    "exp_l2": "l2",
    "exp_chi2": "chi2_distance",
    "exp_precomputed": "precomputed",
}
_ALIASES = {"polynomial": "poly", "euclidean": "l2", "manhattan": "l1", "cityblock": "l1"}
_NAMES = (*_SUMS, *_EXPONENTIALS, "precomputed", *DISTANCES)
_PAIRS_A_CALL = 128


@dataclass(frozen=True)
class Kernel:
    """A kernel or a distance. An exponential without `gamma` takes 1 / the data's mean distance."""

    name: str
    gamma: float | None = None
    degree: int = 2
    coef0: float = 1.0
    function: Callable[[FloatRows, FloatRows], FloatRows] | None = None

    @staticmethod
    def parse(spec: object, **parameters: object) -> "Kernel":
        """Read a callable, a name, or a name with parameters such as "poly:degree=3:coef0=0"."""
        if isinstance(spec, Kernel):
            return spec
        given = {key: value for key, value in parameters.items() if value is not None}
        if callable(spec):
            name, function = "callable", spec
        else:
            name, function = name_of(spec), None
            settings = (part.strip() for part in str(spec).lower().split(":")[1:])
            if name not in _NAMES:
                known = ", ".join(_NAMES)
                raise StreamhikError(f"unknown kernel {spec!r}; expected one of {known}")
            given = dict(setting.partition("=")[::2] for setting in settings) | given
        numbers = {key: _parameter(name, key, value) for key, value in given.items()}
        return Kernel(name, function=function, **numbers)

    def __str__(self) -> str:
        """Spell the kernel so that `parse` reads it back."""
        keys = [key for key in _parameters_of(self.name) if getattr(self, key) is not None]
        return ":".join([self.name, *(f"{key}={getattr(self, key)!r}" for key in keys)])

    @property
    def is_distance(self) -> bool:
        return self.name in DISTANCES

    @property
    def is_precomputed(self) -> bool:
        return self.name.endswith("precomputed")

    @property
    def unscaled_distance(self) -> "Kernel | None":
        """The distance whose mean this kernel still needs, if any."""
        needed = self.name in _EXPONENTIALS and self.gamma is None
        return Kernel(_EXPONENTIALS[self.name]) if needed else None

    def block(self, left: FloatRows, right: FloatRows) -> np.ndarray:
        """Compute the float32 values between every left row and every right row."""
        if self.function:
            return self.finish(self._call(left, right))
        out = np.empty((left.shape[0], right.shape[0]), np.float32)
        if self._from_distance:
            own_left, own_right = (self_sums(self._term, rows) for rows in (left, right))
        for rows, values in cross_sums(self._term, left, right):
            if self._from_distance:
                values = self._distance(values, own_left[rows, None] + own_right)
            self.finish(values, out[rows])
        return out

    def pairs(self, left: FloatRows, right: FloatRows, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Compute the float32 values between `left[i]` and `right[j]`."""
        if self.function:
            if left.shape[0] * right.shape[0] <= min(_PAIRS_A_CALL * len(i), 1 << 24):
                return self.block(left, right)[i, j]
            runs = (slice(at, at + _PAIRS_A_CALL) for at in range(0, len(i), _PAIRS_A_CALL))
            blocks = (self.block(left[i[run]], right[j[run]]) for run in runs)
            return np.concatenate([block.diagonal().copy() for block in blocks])
        values, own = pair_sums(self._term, left, right, i, j, self._from_distance)
        return self.finish(values if own is None else self._distance(values, own))

    def finish(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Turn sums or distances into the kernel, rounding once so that noise splits no ties."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.name == "poly":
                values = ((self.gamma or 1.0) * values + self.coef0) ** self.degree
            elif self.name in _EXPONENTIALS:
                assert self.gamma is not None
                values = np.exp(np.multiply(values, -self.gamma, dtype=float))
            out = np.empty(values.shape, np.float32) if out is None else out
            out[...] = values
        if not np.isfinite(out).all():
            raise StreamhikError(
                f"the {self.name} kernel gave NaN or a value too large for float32; "
                "expected finite values"
            )
        return out

    @property
    def _base(self) -> str:
        return _EXPONENTIALS.get(self.name, self.name)

    @property
    def _from_distance(self) -> bool:
        return self._base in DISTANCES

    @property
    def _term(self) -> int:
        return (_SUMS | DISTANCES)[self._base]

    def _distance(self, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
        shared *= 2
        own -= shared
        np.maximum(own, 0, out=own)
        return np.sqrt(own, out=own) if self._base == "l2" else own

    def _call(self, left: FloatRows, right: FloatRows) -> np.ndarray:
        assert self.function
        values = dense(self.function(left, right))
        expected = (left.shape[0], right.shape[0])
        if values.shape != expected:
            raise StreamhikError(
                f"the kernel function gave shape {values.shape}; expected {expected}, "
                "one value for each pair of rows of its two arguments"
            )
        return values


def name_of(spec: object) -> str:
    """Return a kernel's name without its parameters, whether or not there is such a kernel."""
    name = str(spec).lower().partition(":")[0].strip()
    return _ALIASES.get(name, name)


def _parameters_of(name: str) -> tuple[str, ...]:
    if name == "poly":
        return ("gamma", "degree", "coef0")
    return ("gamma",) if name in _EXPONENTIALS else ()


def _parameter(name: str, key: str, value: Any) -> Any:
    if key not in _parameters_of(name):
        takes = ", ".join(_parameters_of(name)) or "no parameters"
        raise StreamhikError(f"the {name} kernel has no {key!r}; it takes {takes}")
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    expected, valid = {
        "gamma": ("a positive number", number > 0),
        "degree": ("a positive whole number", number > 0 and number.is_integer()),
        "coef0": ("a number", True),
    }[key]
    if not (valid and math.isfinite(number)):
        raise StreamhikError(f"{key} must be {expected}, not {value!r}")
    return int(number) if key == "degree" else number
