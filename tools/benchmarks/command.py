"""Run streamhik beside its peers, and write the tables and plots of the docs."""

import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from tools.benchmarks import (
    accuracy,
    calibration,
    calibration_growth,
    cluster,
    convert,
    crosses,
    fits,
    formats,
    limits,
    losses,
    prediction,
    scale,
    serving,
    solver,
    threads,
    training,
    trees,
    wide,
    words,
)
from tools.corpora.tagged import TAGGED
from tools.session import Session

PARTS: dict[str, Callable[[Session], None]] = {
    "trigram": training.trigram,
    "lines": training.lines,
    "fashion": partial(training.many_classes, "fashion"),
    "news20": partial(training.many_classes, "news20"),
    "small": training.small_sets,
    "text": words.text,
    "clicks": words.clicks,
    "crosses": crosses.real,
    "interactions": crosses.large,
    "tags": trees.tags,
    "topics": trees.topics,
    "accuracy": accuracy.main,
    "tune": accuracy.tuning,
    "losses": losses.tables,
    "logistic": losses.logistic,
    "solver": solver.main,
    "predict": prediction.main,
    "reasons": prediction.reasons,
    "serving": serving.rows,
    "batches": serving.batches,
    "wide": wide.main,
    "webspam": scale.webspam,
    "tall": scale.tall,
    "streamed": scale.streamed,
    "passes": scale.passes,
    "rows": scale.many_rows,
    "limits": limits.main,
    "stripes": threads.stripes,
    "threads": threads.main,
    "speedup": cluster.speedup,
    "rounds": fits.rounds,
    "gain": fits.gain,
    "convert": convert.main,
    "formats": formats.main,
    "blocks": calibration.blocks,
    "landmarks": calibration.landmarks,
    "calibrate": calibration.fashion,
    "counted": calibration.counted,
    "small-jobs": calibration.small_jobs,
    "million": calibration.million,
    "growth": calibration_growth.rows,
    "shared": calibration_growth.workers,
}
# These make their own data and install nothing, so CI runs them on a bare machine.
SELF_CONTAINED = (
    "webspam",
    "tall",
    "rows",
    "topics",
    "blocks",
    "million",
    "interactions",
    "reasons",
)
_COMPARED = ("webspam", "tall", "streamed", "calibrate", "tune", "wide")


@click.command(help=f"{__doc__}\n\nThe PARTS, all by default: {', '.join(PARTS)}.")
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)), metavar="[PARTS]...")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Runs a median.")
@click.option(
    "--budget",
    default=75.0,
    show_default=True,
    help="Seconds a row: a slow row is repeated only as often as fits.",
)
@click.option("--ours", is_flag=True, help="Leave out the peers, and publish nothing.")
@click.option("--smoke", is_flag=True, help="Use a hundredth of the rows, and publish nothing.")
@click.option(
    "--self-contained",
    is_flag=True,
    help=f"Run {', '.join(SELF_CONTAINED)}, which need no download.",
)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice([*words.SETS, *TAGGED, *trees.PROGRAMS, *crosses.WITHOUT_EBM]),
    help="A data set of text, clicks or tags, or a program of tags or crosses. May be repeated.",
)
@click.option(
    "--cap",
    type=click.FloatRange(0),
    default=0,
    help="Seconds after which text, clicks and crosses stop a peer.",
)
@click.option(
    "--beside",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help=f"A checkout of another commit, to run in turn with ours in {', '.join(_COMPARED)}.",
)
@click.option(
    "--cases",
    default="",
    metavar="REGEX",
    help="Only these cases of wide, as in '^fit .*csv 100$'. Nothing is published.",
)
def benchmark(
    parts: tuple[str, ...],
    runs: int,
    budget: float,
    ours: bool,
    smoke: bool,
    self_contained: bool,
    only: tuple[str, ...],
    cap: float,
    beside: Path | None,
    cases: str,
) -> None:
    if self_contained:
        parts += SELF_CONTAINED
    if only and not {"text", "clicks", "crosses", "tags"} & set(parts or PARTS):
        raise click.UsageError("--only is for the parts text, clicks, crosses and tags")
    if cap and not {"text", "clicks", "crosses"} & set(parts or PARTS):
        raise click.UsageError("--cap is for the parts text, clicks and crosses")
    if beside and not set(_COMPARED) & set(parts or PARTS):
        raise click.UsageError(f"--beside is for the parts {', '.join(_COMPARED)}")
    if cases and "wide" not in (parts or PARTS):
        raise click.UsageError("--cases is for the part wide")
    session = Session(runs, budget, not ours, smoke, only, cap, beside, cases)
    failed = []
    for part in parts or PARTS:
        print(f"\n## {part}", flush=True)
        start = time.perf_counter()
        try:
            PARTS[part](session)
        except Exception:  # one broken part must not cost the others their quiet machine
            traceback.print_exc()
            failed.append(part)
        print(f"({part} took {time.perf_counter() - start:.0f} s)", flush=True)
    if failed:
        raise SystemExit(f"these parts failed: {', '.join(failed)}")
