"""What becomes of one block's scores, on the thread or the worker that made them."""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from streamhik.cli.predictions.formats import Format
from streamhik.data.blocks import Block
from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.tally import Tally, tally_of
from streamhik.models.model import Model, Scored


class Predictions(NamedTuple):
    content: Any  # for the format's writer
    rows: int
    answers: set[bytes]  # up to two different ones
    tally: Tally | None  # if the rows have labels


def batch_of_block(form: Format, model: Model, block: Block) -> Predictions:
    scores, *_ = scored = model.scored(block)
    known = slice(None) if block.unlabelled is None else ~block.unlabelled
    tally = None
    if block.labels is not None and len(scores[known]):
        weights = None if block.weights is None else block.weights[known]
        tally = tally_of(form.rule, scores[known], block.labels[known], block.label_indptr, weights)
    return Predictions(form.content(scored), len(scores), _some_answers(form.rule, scores), tally)


def batches_of_scores(
    form: Format, blocks: Iterable[np.ndarray], labels: np.ndarray | None
) -> Generator[Predictions, None, None]:
    for scores in blocks:
        tally = None
        if labels is not None and len(scores):
            own, labels = np.split(labels, [len(scores)])
            tally = tally_of(form.rule, scores, own, None)
        yield Predictions(
            form.content(Scored(scores)), len(scores), _some_answers(form.rule, scores), tally
        )


def _some_answers(rule: Rule, scores: np.ndarray) -> set[bytes]:
    if rule.regression or not len(scores):
        return set()
    answers = rule.best(scores, rule.top) if rule.ranks else rule.decide(scores)[:, None]
    answers = answers.reshape(len(scores), -1)
    other = (answers != answers[0]).any(axis=1).argmax()
    return {answers[0].tobytes(), answers[other].tobytes()}
