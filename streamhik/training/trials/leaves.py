"""Chooses a tree's weighting, kernel and C, by fits to a few of its leaves."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamhik.data.blocks import Block
from streamhik.features.steps import FitContext
from streamhik.models.metrics.rule import Rule
from streamhik.models.metrics.tally import PLACES, precisions_and_ndcgs
from streamhik.models.tree import ROOT, Tree
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.training import stages
from streamhik.training.dataset import Dataset
from streamhik.training.held_out import advantage
from streamhik.training.plan import Plan
from streamhik.training.sample import Sample
from streamhik.training.tree.fitting import root_rows
from streamhik.training.tree.growing import grow, tree_problems
from streamhik.training.tree.held_out import held_out_scores
from streamhik.training.trials.trial import Trials
from streamhik.training.trials.weighting import is_sparse, weighed, weighting_is_open

_SPARSE_LEVELS, _SPARSE_KERNEL = 4, "chi2"
_COMMON = 1024  # labels, which have as many rows in a sample as others have in all the data
_CLUSTERED_NNZ, _TRIED_NNZ, _TRIED_ROWS = 1 << 20, 1 << 19, 6000
_FOLDS = 4
_CLEARLY = 2  # standard errors, by which a candidate must win
_LARGER_GAIN = 0.05  # of the loss, that a larger C must bring, since less of its model is pruned
_LARGEST_FACTOR = 4**7


def tree_contexts(context: FitContext, rows: Block, needs_C: bool) -> list[FitContext]:
    """List the ways to plan a tree. The first is the default, and each other one has one change."""
    options, sparse = context.options, is_sparse(rows, context)
    if sparse and not options.levels:  # which keeps the model small
        context = context._replace(options=replace(options, levels=_SPARSE_LEVELS))
    if not (needs_C and options.C is None and options.quantizer == "adaptive"):
        return [context]
    contexts = [context]
    if sparse and weighting_is_open(context):
        contexts.insert(0, weighed(context, rows))
    if (sparse or (context.columns and context.columns.texts)) and "kernel" not in options.given:
        smooth = [x._replace(options=replace(x.options, kernel=_SPARSE_KERNEL)) for x in contexts]
        contexts = [*smooth, contexts[0]]
    return contexts


def choose_on_leaves(
    plan: Plan, contexts: list[FitContext], sample: Sample, trials: Trials
) -> Plan:
    """Improve the plan of the first context, by the best of the contexts and then of C."""
    # What is worth a warning here gets one from the fit itself.
    with progress.shown_by(None), warnings.catch_warnings(action="ignore"):
        leaves = Leaves.of(trials, plan)
        plans = [stages.plan(leaves.sample, each) for each in contexts] if contexts[1:] else [plan]
        plans = [replace(each, chosen=1 / trials.unit) for each in plans]
        losses = [leaves.losses(each) for each in plans]
        winners = [n for n, own in enumerate(losses) if advantage(own, losses[0]) > _CLEARLY]
        best = min(winners, key=lambda n: losses[n].mean(), default=0)
        least, factor = losses[best], plans[best].chosen
        for steps in _steps(4 if contexts[0].is_table and not contexts[1:] else 2):
            for step in steps:
                own = leaves.losses(replace(plans[best], chosen=factor * step))
                pays = step < 1 or own.sum() < (1 - _LARGER_GAIN) * least.sum()
                if not (pays and advantage(own, least) > _CLEARLY):
                    break
                least, factor = own, factor * step
            if factor != plans[best].chosen:
                break
    plan = stages.plan(sample, contexts[best]) if best else plan
    return replace(plan, chosen=factor, held_out=True)


def _steps(step: int) -> Iterator[list[float]]:
    """Give the factors by which C rises, and then those by which it falls."""
    count = round(np.log(_LARGEST_FACTOR) / np.log(step))
    yield [step] * count
    yield [1 / step] * count


class Leaves(NamedTuple):
    """A small tree of a few leaves, with their rows."""

    data: Dataset
    tree: Tree

    @classmethod
    def of(cls, trials: Trials, plan: Plan) -> "Leaves":
        """Cluster the commonest labels of the trials' rows, and take some leaves at random."""
        rng, held_by = np.random.default_rng(plan.options.seed), trials.data.source.schema.held_by
        every = replace(trials.data, options=plan.options)
        rows = Block.joined(every.rows.blocks)
        classes, counts = np.unique(_labels(rows), return_counts=True)
        rows = _of_labels(rows, classes[np.argsort(-counts, kind="stable")[:_COMMON]])
        some = rows.where(rng.random(rows.rows) * len(rows.data) <= _CLUSTERED_NNZ)
        with closing(every.subset([some], held_by)) as data:
            posed = stages.pose(data, plan, stages.encode(data, plan))
            tree = tree_problems(posed, root_rows(data), data.budget, data.executor.local).tree
        classes, parents = posed.targets.classes, tree.parents[: tree.labels]
        most = min(_TRIED_ROWS, _TRIED_NNZ * rows.rows / max(len(rows.data), 1))
        leaves = rng.permutation(np.unique(parents))
        sizes = np.bincount(parents[classes.searchsorted(_labels(some))]) * (rows.rows / some.rows)
        leaves = leaves[: 1 + np.cumsum(sizes[leaves]).searchsorted(2 * most)]
        rows = _of_labels(rows, classes[np.isin(parents, leaves)])
        rows = rows.where(rng.random(rows.rows) * rows.rows <= most)
        own = parents[classes.searchsorted(np.unique(_labels(rows)))]
        leaves, own = np.unique(own, return_inverse=True)
        tree = Tree(len(own), np.append(1 + own, [ROOT] * len(leaves)).astype(np.int32))
        return cls(every.subset([rows], held_by), tree)

    @property
    def sample(self) -> Sample:
        return Sample(self.data.rows.blocks, self.data.rows.size, is_whole=True)

    def losses(self, plan: Plan) -> np.ndarray:
        """Give each held-out row's shortfall of nDCG, under this plan and its C."""
        with closing(replace(self.data)) as data:
            if not (dealt := data.most_folds(_FOLDS)):
                raise StreamhikError("the sample has no rows to hold out")
            posed = stages.pose(data, plan, stages.encode(data, plan))
            data.shards.deal_folds(dealt)
            rows, threads = root_rows(data, 0), data.executor.local
            problems = tree_problems(posed, rows, data.budget, threads, self.tree)
            grown = grow(problems, rows, posed.pipeline.ids, data.budget, threads)
            rule = Rule(posed.targets.classes, logistic=posed.options.loss == "logistic")
            losses, weights = [np.empty(0)], [np.empty(0)]
            for batch in held_out_scores(data, posed, grown, 0, rule, PLACES[-1]):
                gains = precisions_and_ndcgs(batch.truth(), np.bincount(batch.label_rows))[:, -1]
                losses.append(batch.weights * (1 - gains))
                weights.append(batch.weights)
        counts = np.concatenate(weights)  # scaled to a mean of 1, so that the mean is a score
        return np.concatenate(losses) * len(counts) / (counts.sum() or 1)


def _labels(rows: Block) -> np.ndarray:
    assert rows.labels is not None
    return rows.labels


def _of_labels(rows: Block, classes: np.ndarray) -> Block:
    """Keep the rows that have one of these labels, without their other labels."""
    kept = np.isin(_labels(rows), classes)
    if rows.label_indptr is None:
        return rows.where(kept)
    indptr = np.append(0, np.cumsum(kept))[rows.label_indptr]
    rows = rows._replace(labels=_labels(rows)[kept], label_indptr=indptr)
    return rows.where(np.diff(indptr) > 0)
