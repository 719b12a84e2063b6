"""Where long jobs say how far they are. Silent until the command line installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar


class Bar:
    """One stage of a job. A display overrides these methods."""

    def advance(self, size: int, rows: int = 0) -> None:
        """`size` more of the stage's total is done, and it held `rows` rows."""

    def note(self, text: str) -> None:
        """Give the stage's outcome, such as the gap after a pass."""


Display = Callable[[str, int | None], AbstractContextManager[Bar]]

# A context variable, so that stages opened inside threads and workers stay silent.
_display: ContextVar[Display | None] = ContextVar("display", default=None)


def stage(name: str, total: int | None = None) -> AbstractContextManager[Bar]:
    display = _display.get()
    return display(name, total) if display else nullcontext(Bar())


def is_shown() -> bool:
    return _display.get() is not None


@contextmanager
def shown_by(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
