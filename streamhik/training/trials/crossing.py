"""Chooses crosses in rounds, for as long as held-out rows gain by them."""

from dataclasses import replace

import numpy as np

from streamhik.data.blocks import Block
from streamhik.data.names.columns import Columns, listed
from streamhik.features.crossing.cross import CELL_BITS, MOST_AXES, Cross
from streamhik.features.crossing.search import Search, named_crosses
from streamhik.features.crossing.variables import Variables
from streamhik.features.steps.codes import Codes
from streamhik.features.steps.crosses import Crosses, crossable
from streamhik.options import MAX_CROSSES
from streamhik.runtime.errors import StreamhikError
from streamhik.training.plan import Plan, with_crosses
from streamhik.training.trials.trial import LEAST_FACTOR, Trial, Trials

_ROUND = 30  # crosses
_FIRST_STEPS, _LAST_STEPS = (1 / 16, 1 / 4, 1, 4), (1, 3, 9)  # on C, in those rounds
_LEAST_GAIN = 0.005  # of the loss, for one more round
_CLEAR_GAIN = 0.02  # which no C between those that the plain model has tried would bring
_MOST_VARIABLES = 32
_CELL_BYTES = 28  # for each entry of a table


def search_crosses(
    plan: Plan, best: Trial, trials: Trials, columns: Columns | None
) -> tuple[Plan, Trial]:
    """Add crosses while they beat `best`, which starts as the trial without any."""
    options, pipeline = trials.data.options, plan.pipeline
    sample = pipeline.values(trials.values())
    numbers, categories = crossable(sample, pipeline.step(Codes), columns)
    variables = _most_telling(sample, numbers, categories, best)
    codes = variables.codes(sample)[best.trained]
    search = Search(
        variables, codes, options.seed, trials.data.executor.local, curves=bool(pipeline.own)
    )
    # All rows fill more cells than the sample does.
    room = trials.data.budget.limits.crosses // (_CELL_BYTES * pipeline.ids.width)
    plain, first, chosen = plan, best, list[Cross]()
    while len(chosen) < options.most_crosses and len(variables.sizes) > 1:
        count = min(_ROUND, options.most_crosses - len(chosen))
        more, cells = search.more(best.residuals[best.trained], count, room)
        if not more:
            break
        crossed = with_crosses(plain, Crosses.of(variables, chosen + more), sample)
        steps = _LAST_STEPS if len(chosen + more) == options.most_crosses else (1,)
        factors = [best.factor * step for step in (steps if chosen else _FIRST_STEPS)]
        trial = trials.run(crossed, factors, most_folds=1)  # the other folds chose the crosses
        if not trial.beats(best):
            break
        is_clear = best.factor > LEAST_FACTOR and trial.gain_over(best) > _CLEAR_GAIN
        if not (chosen or is_clear) and options.C is None:
            # Crosses also weaken C, which alone passes for a gain where there is little to learn.
            as_weak = trial.factor * crossed.default_C / plain.default_C
            if not trial.beats(trials.run(plain, [as_weak], most_folds=1)):
                break
        is_last = len(more) < count or trial.gain_over(best) < _LEAST_GAIN
        plan, best, chosen, room = crossed, trial, chosen + more, room - cells
        if is_last:
            break
    if step := plan.pipeline.step(Crosses):
        judged = (*pipeline.steps, replace(step, gain=best.gain_over(first)))
        plan = replace(plan, pipeline=replace(plan.pipeline, steps=judged))
    return plan, best


def add_named_crosses(plan: Plan, trials: Trials, columns: Columns | None) -> Plan:
    pipeline, named = plan.pipeline, trials.data.options.named_crosses
    sample = pipeline.values(trials.values())
    numbers, categories = crossable(sample, pipeline.step(Codes), columns, least_rows=1)
    ids = {_name(feature, columns): feature for feature in numbers.tolist() if feature >= 0}
    wanted = dict.fromkeys(name for cross in named for name in cross)
    if unknown := [name for name in wanted if name not in ids and name not in categories]:
        raise StreamhikError(
            f"--crosses names {listed(unknown)}, but the numbers and categories are"
            f" {listed([*ids, *categories], 20)}"
        )
    categories = {name: categories[name] for name in wanted if name in categories}
    order = [*(name for name in wanted if name not in categories), *categories]
    own = np.array([ids[name] for name in order if name not in categories], np.int64)
    variables = Variables.of(sample, own, categories)
    crosses = []
    for names in named:
        places = [*dict.fromkeys(map(order.index, names))]
        for cross in named_crosses(variables, places, curves=bool(pipeline.own)):
            cells = np.prod([float(axis.size(variables)) for axis in cross.axes])
            if len(places) < 2 or len(cross.axes) > MOST_AXES or cells >= 2**CELL_BITS:
                raise StreamhikError(
                    f"--crosses: {'*'.join(names)!r} needs two to {MOST_AXES} different columns,"
                    " or one more number, and not too many categories"
                )
            crosses.append(cross)
    if len(crosses) > MAX_CROSSES:
        raise StreamhikError(f"--crosses makes more than {MAX_CROSSES} curves, the limit")
    return with_crosses(plan, Crosses.of(variables, crosses), sample)


def _name(feature: int, columns: Columns | None) -> str:
    if not columns:
        return str(feature)
    name, part = columns.keys[feature]
    return name if part is None else columns.features[feature]


def _most_telling(
    sample: Block, numbers: np.ndarray, categories: dict[str, np.ndarray], trial: Trial
) -> Variables:
    """Keep the columns that the labels depend on most, so that their pairs stay few."""
    room = max(_MOST_VARIABLES - len(categories), _MOST_VARIABLES // 2)
    if len(numbers) > room:
        numbers = numbers[np.argsort(-trial.influence(numbers), kind="stable")[:room]]
    kept = sorted(categories, key=lambda name: -trial.influence(categories[name]).sum())
    return Variables.of(
        sample, numbers, {name: categories[name] for name in kept[:_MOST_VARIABLES]}
    )
