"""Build corpora ahead of their first use, and print their paths."""

import click

from tools.corpora.real import NAMES, corpus
from tools.corpora.synthetic import SHAPES, synthetic

_ALL = [*NAMES, *SHAPES]


@click.command(help=f"{__doc__}\n\nThe NAMES, by default the real ones: {', '.join(_ALL)}.")
@click.argument("names", nargs=-1, type=click.Choice(_ALL), metavar="[NAMES]...")
def corpora(names: tuple[str, ...]) -> None:
    for name in names or NAMES:
        print(*(synthetic(SHAPES[name]) if name in SHAPES else corpus(name)))
