"""Run streamhik beside its peers, and write the tables and plots of the docs."""

import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import click

from tools.benchmark import limits, parallel, prediction, scale, solver, speedup, training
from tools.benchmark.session import Session
from tools.harness import ROOT


def _other_tool(module: str, session: Session) -> None:
    if session.publishing:
        subprocess.run([sys.executable, "-m", f"tools.{module}"], cwd=ROOT, check=True)
    else:
        print(f"skipped, because tools.{module} writes to the docs")


PARTS: dict[str, Callable[[Session], None]] = {
    "trigram": training.trigram,
    "fashion": partial(training.many_classes, "fashion"),
    "news20": partial(training.many_classes, "news20"),
    "small": training.small_sets,
    "solver": solver.main,
    "predict": prediction.main,
    "webspam": scale.webspam,
    "tall": scale.tall,
    "limits": limits.main,
    "speedup": speedup.main,
    "convert": partial(_other_tool, "bench_convert"),
    "calibration": partial(_other_tool, "bench_calibration"),
    "rounds": parallel.real,
    "rivals": parallel.simulated,
}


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
def main(parts: tuple[str, ...], runs: int, budget: float, ours: bool, smoke: bool) -> None:
    session = Session(runs, budget, peers=not ours, smoke=smoke)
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


if __name__ == "__main__":
    main()
