"""What to calibrate kernels to, and the choice among the candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from streamhik.calibration.gram.kernels import Kernel
from streamhik.calibration.gram.matrices import Computed, Stored, combine
from streamhik.calibration.matching.maps import Map, Matching, Scaling
from streamhik.calibration.matching.summary import Summary
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor

Template = int | str  # a view's number, or one of NAMED
Outcomes = dict[Template, np.ndarray]  # whose mean is a candidate's score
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
        f"--template must be one of {', '.join(NAMED)} or a view's number from 0 to {views - 1}, "
        f"not {template!r}"
    )


def calibrate(
    matrices: Sequence[Computed | Stored],
    summaries: list[Summary],
    template: Template,
    samples: Sequence[np.ndarray],
    units: Sequence[float],
    evaluate: Callable[[np.ndarray], np.ndarray],
    executor: Executor,
) -> tuple[Calibration, Outcomes]:
    """Fit a map for each kernel, after choosing the template if that is "cv".

    `samples` are the matrices on some training rows, and `evaluate` scores a combination of them.

    Plain scaling divides each matrix by its unit.
    """
    outcomes: Outcomes = {}
    if template == "cv" and len(matrices) == 1:
        template = "scaled"
    elif template == "cv":
        varied = [view for view, summary in enumerate(summaries) if summary.min < summary.max]
        if not varied:
            raise StreamhikError("every kernel is constant; expected rows that differ")
        candidates: list[Template] = ["scaled", "mean", *varied]  # ties go to the plainest
        outcomes = evaluated(candidates, summaries, samples, units, evaluate, executor)
        template = max(outcomes, key=lambda candidate: outcomes[candidate].mean())
    names, kernels = [m.views[0].name for m in matrices], [m.kernel for m in matrices]
    scores = {candidate: float(each.mean()) for candidate, each in outcomes.items()}
    rows, maps = matrices[0].shape[0], _maps(template, summaries, units)
    return Calibration(names, kernels, rows, summaries, template, scores, maps), outcomes


def evaluated(
    candidates: Sequence[Template],
    summaries: list[Summary],
    samples: Sequence[np.ndarray],
    units: Sequence[float],
    evaluate: Callable[[np.ndarray], np.ndarray],
    executor: Executor,
) -> Outcomes:
    def rate(candidate: Template) -> np.ndarray:
        return evaluate(average(samples, _maps(candidate, summaries, units)))

    outcomes = {}
    with progress.stage("choosing the template", len(candidates)) as bar:
        for candidate, outcome in zip(candidates, executor.map(rate, candidates), strict=True):
            outcomes[candidate] = outcome
            bar.advance(1)
    return outcomes


def average(blocks: Sequence[np.ndarray], maps: Sequence[Map]) -> np.ndarray:
    return combine(blocks, maps, [1 / len(maps)] * len(maps))


def _maps(template: Template, summaries: list[Summary], units: Sequence[float]) -> list[Map]:
    if template == "none":
        return [Scaling(1.0) for _ in summaries]
    if template == "scaled":
        return [Scaling(1 / unit if unit > 0 else 0.0) for unit in units]
    targets = [summaries[template]] if isinstance(template, int) else summaries
    return [Matching.between(summary, targets) for summary in summaries]
