"""Write docs/reference.md from the numpydoc of every exported name."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import click

import streamhik
from tools.harness import ROOT, table

PAGE = ROOT / "docs/reference.md"
# Classes that users get from a function. Their other members serve the package.
RETURNED = {
    "open_store": ("verify",),
    "summarize": ("cdf", "quantile", "histogram", "merge", "save", "load"),
    "cross_validate": (),
}

_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_TABLES = {"Parameters": "Parameter", "Attributes": "Attribute", "Returns": "Returns"}
_TABLES |= {"Other Parameters": "Parameter", "Yields": "Yields", "Raises": "Raises"}


@click.command(help=__doc__)
def reference() -> None:
    PAGE.write_text(page(), encoding="utf-8")


def page() -> str:
    public = dict(public_names())
    links = [f"[`{name}`](#{name.lower()})" for name in public if "." not in name]
    head = "# Reference\n\n`python -m tools reference` writes this page from the docstrings."
    entries = (_entry(name, value) for name, value in public.items())
    return "\n\n".join([head, ", ".join(links), *entries]) + "\n"


def public_names() -> Iterator[tuple[str, Any]]:
    """Each exported name, followed by its methods or by the class that it returns."""
    for name in streamhik.__all__:
        value = getattr(streamhik, name)
        yield name, value
        if inspect.isclass(value):
            yield from _members(value, _own_members(value))
        elif name in RETURNED:
            returned = _returned_class(value)
            yield returned.__name__, returned
            yield from _members(returned, RETURNED[name])


def parameters(value: Any) -> list[inspect.Parameter] | None:
    """What a user passes, or None for what a user does not call."""
    if inspect.isclass(value):
        if value.__name__ not in streamhik.__all__ or issubclass(value, Exception):
            return None
    elif isinstance(value, property | cached_property):
        return None
    return [
        each.replace(annotation=each.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name != "self"
    ]


def documented_parameters(value: Any) -> set[str]:
    found = _sections(value)
    text = found.get("Parameters", "") + "\n" + found.get("Other Parameters", "")
    return {name.strip(" *\\") for names, _, _ in _items(text) for name in names.split(",")}


def _own_members(cls: type) -> list[str]:
    """Public names from our own classes, without those that scikit-learn adds."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("streamhik")]
    names = dict.fromkeys(name for base in ours for name in vars(base))
    return [name for name in names if not re.fullmatch(r"_.*|set_\w+_request", name)]


def _members(cls: type, names: Any) -> Iterator[tuple[str, Any]]:
    for name in names:
        member = getattr(cls, name)
        if callable(member) or isinstance(member, property | cached_property):
            yield f"{cls.__name__}.{name}", member


def _returned_class(function: Any) -> type:
    annotation = function.__annotations__["return"]
    return function.__globals__[annotation] if isinstance(annotation, str) else annotation


def _entry(name: str, value: Any) -> str:
    parts = [f"{'###' if '.' in name else '##'} {name}"]
    if (passed := parameters(value)) is not None:
        parts.append(f"`{name.rpartition('.')[2]}{inspect.Signature(passed)}`")
    for title, text in _sections(value).items():
        if title in _TABLES:
            rows = [[f"`{names}`", kind, meaning] for names, kind, meaning in _items(text)]
            columns = [0, 1, 2] if any(kind for _, kind, _ in rows) else [0, 2]
            lines = [[_TABLES[title], "Type", "Meaning"], *rows]
            header, *rows = ([line[n] for n in columns] for line in lines)
            parts.append(table(header, rows))
        elif title == "Examples":
            parts.append(f"```pycon\n{text}\n```")
        elif text:
            parts.append(f"**{title}.** {text}" if title else text)
    return "\n\n".join(parts)


def _sections(value: Any) -> dict[str, str]:
    """A docstring by heading. What comes before the first has the heading ""."""
    pieces = ["", *_SECTION.split(inspect.cleandoc(value.__doc__ or ""))]
    return {title: text.strip() for title, text in zip(pieces[::2], pieces[1::2], strict=True)}


def _items(text: str) -> Iterator[tuple[str, str, str]]:
    """Each `names : type` line, with the indented lines under it as one."""
    for item in filter(str.strip, re.split(r"\n(?=\S)", text)):
        head, _, body = item.partition("\n")
        names, _, kind = head.partition(" : ")
        yield names.strip(), kind, " ".join(body.split())
