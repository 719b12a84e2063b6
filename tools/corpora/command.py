"""Build corpora ahead of their first use, and print their paths."""

from functools import partial
from pathlib import Path

import click

from tools.corpora.clicks import HELD_OUT, SIZES, click_table
from tools.corpora.real import NAMES, corpus
from tools.corpora.synthetic import SHAPES, synthetic
from tools.corpora.tagged import TAGGED, TOPICS, tagged_counts, tagged_table, topic_files
from tools.corpora.texts import TEXTS, text_table


def _clicks(rows: int) -> tuple[Path, Path]:
    return click_table("train", rows), click_table("test", HELD_OUT)


def _tagged(name: str) -> tuple[Path, ...]:
    return *tagged_table(name), *tagged_counts(name)


_ALL = {name: partial(corpus, name) for name in NAMES}
_ALL |= {name: partial(synthetic, shape) for name, shape in SHAPES.items()}
_ALL |= {f"text-{name}": partial(text_table, name) for name in TEXTS}
_ALL |= {f"clicks-{size}": partial(_clicks, rows) for size, rows in SIZES.items()}
_ALL |= {name: partial(_tagged, name) for name in TAGGED}
_ALL |= {f"topics-{name}": partial(topic_files, *sizes) for name, sizes in TOPICS.items()}


@click.command(help=f"{__doc__}\n\nThe NAMES, by default the real matrices: {', '.join(_ALL)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(_ALL)), metavar="[NAMES]...")
def corpora(names: tuple[str, ...]) -> None:
    for name in names or NAMES:
        print(*_ALL[name]())
