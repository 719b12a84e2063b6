"""What all figures share. Users' text goes through here, so that `$` starts no formula."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from streamhik.runtime.errors import missing_extra
from streamhik.runtime.printable import printable

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.text import Text

MOST_CLASSES = 6
GREY = "0.82"


def new_figure(width: float, height: float) -> "Figure":
    try:
        from matplotlib import pyplot
    except ImportError:
        raise missing_extra("plot", "a plot") from None
    return pyplot.figure(figsize=(width, height), layout="constrained")


def write(place: "Text", *lines: str, **style: Any) -> None:
    place.set(text="\n".join(map(printable, lines)), parse_math=False, **style)


def set_ticks(axis: "Axis", places: ArrayLike, names: Iterable[str], **style: Any) -> None:
    """Label an axis at these places. Pass users' names through `shortened` first."""
    axis.set_ticks(places, list(names), parse_math=False, fontsize="small", **style)
    axis.set_ticks([], minor=True)


def legend(figure: "Figure", names: list[str]) -> None:
    """Add a legend in which the k-th class has the k-th colour."""
    from matplotlib.lines import Line2D

    lines = [Line2D([], [], color=f"C{k}") for k in range(len(names))]
    box = figure.legend(lines, [""] * len(lines), title="class", loc="outside right center")
    for text, name in zip(box.get_texts(), names, strict=True):
        write(text, name)  # given at first, "_a" would be dropped


def shortened(text: str, most: int) -> str:
    """Make a name printable, and cut it in the middle, since similar names differ at their ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - 8]}…{text[-7:]}"
