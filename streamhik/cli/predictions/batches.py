"""What becomes of one block's scores, on the thread or the worker that made them."""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from streamhik.cli.predictions.asked import Asked
from streamhik.cli.predictions.formats import Format
from streamhik.data.blocks import Block
from streamhik.models.metrics.rule import Rule, classes_at
from streamhik.models.metrics.tally import Tally, tally_of
from streamhik.models.model import Model, Scored


class Predictions(NamedTuple):
    content: Any  # for the format's writer
    rows: int
    answers: set[bytes]  # up to two different ones
    tally: Tally | None  # if the rows have labels


def batch_of_block(form: Format, asked: Asked, model: Model, block: Block) -> Predictions:
    rule = form.rule
    scores, _, _, candidates = scored = (
        model.scored(block) if asked.all_scores else model.searched(block, rule, asked.least(rule))
    )
    known = slice(None) if block.unlabelled is None else ~block.unlabelled
    tally = None
    if block.labels is not None and len(scores[known]):
        weights, found = (None if x is None else x[known] for x in (block.weights, candidates))
        labels = block.labels[known], block.label_indptr
        tally = tally_of(rule, scores[known], *labels, weights, found)
    return Predictions(
        form.content(scored), len(scores), _some_answers(rule, scores, candidates), tally
    )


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


def _some_answers(
    rule: Rule, scores: np.ndarray, candidates: np.ndarray | None = None
) -> set[bytes]:
    if rule.regression or not len(scores):
        return set()
    answers = rule.best(scores, rule.top) if rule.ranks else rule.decide(scores)[:, None]
    answers = answers.reshape(len(scores), -1)
    if answers.dtype != bool:
        answers = classes_at(answers, candidates)
    elif candidates is not None:
        answers = np.sort(np.where(answers, candidates, -1), axis=1)
    other = (answers != answers[0]).any(axis=1).argmax()
    return {row[row >= 0].tobytes() for row in answers[[0, other]]}
