"""What to calibrate kernels to, and the choice among the candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Computed, Stored, combine
from streamhik.calibration.matching.maps import Map, Matching, Scaling
from streamhik.calibration.matching.summary import Summary
from streamhik.calibration.matching.tallies import SAMPLED_PAIRS, summarize_matrix
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor

Template = int | str  # a view's number, or one of NAMED
NAMED = ("cv", "mean", "scaled", "none")


@dataclass(frozen=True)
class Calibration:
    """One frozen map for each kernel, and how they came about."""

    names: list[str]
    kernels: list[Kernel]  # with their mean distances measured
    rows: int
    summaries: list[Summary]
    template: Template
    scores: dict[Template, float]  # of the candidates, if cross-validation chose
    maps: list[Map]

    @property
    def rank_error(self) -> float:
        return max(summary.rank_error for summary in self.summaries)


def checked_template(template: object, views: int) -> Template:
    template = "none" if template is None else template
    if isinstance(template, Integral) and 0 <= int(template) < views:
        return int(template)
    if isinstance(template, str) and template in NAMED:
        return template
    raise StreamhikError(
        f"template must be one of {', '.join(NAMED)} or a view's number from 0 to {views - 1}, "
        f"not {template!r}"
    )


def calibrate(
    matrices: Sequence[Computed | Stored],
    template: Template,
    samples: Sequence[np.ndarray],
    units: Sequence[float],
    score: Callable[[np.ndarray], float],
    exact: bool | None,
    seed: int,
    executor: Executor,
) -> Calibration:
    """`samples` are the matrices on some training rows, and `score` rates a combination of them.

    Plain scaling divides each matrix by its unit.
    """
    rows = matrices[0].shape[0]
    if template == "cv" and len(matrices) == 1:
        template = "scaled"
    if exact is None and template in ("scaled", "none") and rows**2 > SAMPLED_PAIRS:
        exact = False  # no map depends on the summaries
    summaries = [summarize_matrix(matrix, exact, None, seed, executor) for matrix in matrices]

    def rate(candidate: Template) -> float:
        return score(average(samples, _maps(candidate, summaries, units)))

    scores: dict[Template, float] = {}
    if template == "cv":
        varied = [view for view, summary in enumerate(summaries) if summary.min < summary.max]
        if not varied:
            raise StreamhikError("every kernel is constant; expected rows that differ")
        candidates: list[Template] = ["scaled", "mean", *varied]  # ties go to the plainest
        with progress.stage("choosing the template", len(candidates)) as bar:
            for candidate, rating in zip(candidates, executor.map(rate, candidates), strict=True):
                scores[candidate] = rating
                bar.advance(1)
        template = max(scores, key=scores.__getitem__)
    names, kernels = [m.views[0].name for m in matrices], [m.kernel for m in matrices]
    maps = _maps(template, summaries, units)
    return Calibration(names, kernels, rows, summaries, template, scores, maps)


def average(blocks: Sequence[np.ndarray], maps: Sequence[Map]) -> np.ndarray:
    return combine(blocks, maps, [1 / len(maps)] * len(maps))


def _maps(template: Template, summaries: list[Summary], units: Sequence[float]) -> list[Map]:
    if template == "none":
        return [Scaling(1.0) for _ in summaries]
    if template == "scaled":
        return [Scaling(1 / unit if unit > 0 else 0.0) for unit in units]
    targets = [summaries[template]] if isinstance(template, int) else summaries
    return [Matching.between(summary, targets) for summary in summaries]
