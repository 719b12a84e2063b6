"""Errors and warnings that users can act on.

A message names an option by its flag. Outside a command it is reworded to name the keyword:
--max-passes becomes `max_passes`, and --delimiter ';' becomes `delimiter=';'`. Text in quotes or
backticks stays as it is.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Where Python's spelling is more than the flag with underscores.
_KEYWORDS = {
    "-c": "C",
    "--class-weight balanced": 'class_weight="balanced"',
    "--header": "header=True",
    "--labels": "y",
    "--loss logistic": 'loss="logistic"',
    "--multilabel": "multilabel=True",
    "--no-header": "header=False",
    "--overwrite": "overwrite=True",
    "--regression": "HIKRegressor",
    "--scale-features": "scale_features=True",
    "--seed": "random_state",
    "--threads": "n_jobs",
}
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`)"""
_FLAG = rf"(?<![^\s(])(?:{'|'.join(_KEYWORDS)}|--[a-z][a-z-]*)(?![\w/-]|\.\w)"

_in_command = False


class StreamhikError(ValueError):
    """Bad input, options or files. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(_worded(message))
        self._message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker cannot know who asked, so the process that receives its error words it anew.
        return _rebuilt, (type(self), self._message), vars(self)


def _rebuilt(kind: type[StreamhikError], message: str) -> StreamhikError:
    """Make an error without its subclass's `__init__`, which may take other arguments."""
    error = kind.__new__(kind)
    StreamhikError.__init__(error, message)
    return error


def located(error: StreamhikError, place: str) -> StreamhikError:
    """The error, with where it happened before its message."""
    return _rebuilt(type(error), f"{place}: {error._message}")


def warn(message: str, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
    warnings.warn(_worded(message), category, stacklevel=stacklevel + 1)


@contextmanager
def naming_flags() -> Iterator[None]:
    """Have messages name flags and not keywords, in all threads, while a command runs."""
    global _in_command
    _in_command = True
    try:
        yield
    finally:
        _in_command = False


def missing_extra(extra: str, purpose: str) -> StreamhikError:
    return StreamhikError(f'{purpose} needs an extra: pip install "streamhik[{extra}]"')


def _worded(message: str) -> str:
    if _in_command:
        return message
    return re.sub(rf"{_QUOTED}|({_FLAG})(?: ({_QUOTED}))?", _as_keyword, message)


def _as_keyword(found: re.Match[str]) -> str:
    flag, value = found.groups()
    if flag is None:
        return found[0]
    keyword = _KEYWORDS.get(flag, flag[2:].replace("-", "_"))
    return f"`{keyword}={value}`" if value else f"`{keyword}`"
