"""Tag transfer (JEC): a row takes the tags of its neighbours under the summed matched distances."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from streamhik.calibration.gram.kernels import DISTANCES, Kernel, name_of
from streamhik.calibration.gram.matrices import Combined, Matrix, PairSampler, Tile, tiles
from streamhik.calibration.gram.recipes import recipe, training_recipe
from streamhik.calibration.learning.landmarks import Landmarks
from streamhik.calibration.matching import search
from streamhik.calibration.matching.tallies import summarize_matrix
from streamhik.calibration.matching.templates import (
    Calibration,
    Template,
    calibrate,
    checked_template,
)
from streamhik.calibration.views import placement
from streamhik.data.views import View, require_visible
from streamhik.runtime import progress
from streamhik.runtime.errors import StreamhikError
from streamhik.runtime.executor import Executor

_METRICS = (*DISTANCES, "chi2", "precomputed")
_CV_ROWS = 2000
_COLUMN_BITS = 32


def metric(spec: object) -> Kernel:
    if not callable(spec) and name_of(spec) not in _METRICS:
        raise StreamhikError(
            f"{spec!r} is not a distance; expected l1, l2, sqeuclidean, chi2, precomputed "
            "or a function"
        )
    return Kernel.parse("chi2_distance" if name_of(spec) == "chi2" else spec)


@dataclass(frozen=True)
class Tagger:
    calibration: Calibration
    views: list[View]  # the training rows
    tags: sp.csr_array  # (training rows, tags), 0 or 1

    @staticmethod
    def fit(
        views: list[View],
        metrics: list[Kernel],
        tags: sp.csr_array,
        template: object,
        neighbors: int,
        count: int,
        exact: bool | None,
        seed: int,
        executor: Executor,
    ) -> "Tagger":
        require_visible(views, executor)
        chosen = checked_template(template, len(metrics))
        job = partial(
            Tagger._calibrate, views, metrics, tags, chosen, neighbors, count, exact, seed
        )
        work = placement.terms(views, exact, 0)
        return Tagger(placement.placed(job, job, views, work, executor), views, tags)

    @staticmethod
    def _calibrate(
        views: list[View],
        metrics: list[Kernel],
        tags: sp.csr_array,
        template: Template,
        neighbors: int,
        count: int,
        exact: bool | None,
        seed: int,
        executor: Executor,
    ) -> Calibration:
        recipes = [training_recipe(*each, executor) for each in zip(metrics, views, strict=True)]
        taken = np.sort(np.random.default_rng(seed).permutation(tags.shape[0])[:_CV_ROWS])
        samples = [Landmarks.take(matrix, taken, executor)[1] for matrix in recipes]
        units = [float(among.mean(dtype=float)) for among in samples]
        score = partial(_leave_one_out, tags[taken], neighbors, count)
        sampler = PairSampler(recipes, seed)
        summaries = [summarize_matrix(matrix, exact, None, sampler, executor) for matrix in recipes]
        return calibrate(recipes, summaries, template, samples, units, score, executor)[0]

    def nearest(
        self, views: list[View], count: int, executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find each row's nearest training rows, as distances and numbers. Ties go to the first."""
        each = zip(self.calibration.kernels, views, self.views, strict=True)
        parts = [recipe(*arguments, executor) for arguments in each]
        distances = Combined(parts, self.calibration.maps, [1] * len(parts))
        require_visible(distances.views, executor)
        rows, columns = distances.shape
        count = min(count, columns)
        best = np.full((rows, count), np.iinfo(np.int64).max)
        task = partial(_in_tile, distances, count)
        blocks = tiles(distances, distances.chunks, mirror=False)
        with progress.stage("finding neighbours", rows * columns) as bar:
            for (down, across, _), keys in executor.map(task, blocks):
                best[down] = np.sort(np.hstack([best[down], keys]))[:, :count]
                bar.advance(len(keys) * (across.stop - across.start))
        return search.from_order_keys(best >> _COLUMN_BITS), best & (2**_COLUMN_BITS - 1)


def transfer(tags: sp.csr_array, neighbours: np.ndarray, count: int) -> sp.csr_array:
    """Give each row up to `count` of its neighbours' tags, listed in the order of choice.

    The nearest neighbour's tags come first, by training frequency. The other neighbours' follow,
    by their co-occurrence with those times their frequency among the neighbours.
    """
    frequency = np.bincount(tags.indices, minlength=tags.shape[1])
    together = sp.csr_array(tags.T @ tags)
    lists = []
    for nearest_row, *others in neighbours:
        given = _tags_of(tags, nearest_row)
        given = given[np.argsort(-frequency[given], kind="stable")][:count]
        if len(given) < count and others:
            offered = np.concatenate([_tags_of(tags, row) for row in others])
            offered, votes = np.unique(offered[~np.isin(offered, given)], return_counts=True)
            support = np.zeros(tags.shape[1])
            for tag in given:
                span = slice(together.indptr[tag], together.indptr[tag + 1])
                support[together.indices[span]] += together.data[span]
            order = np.lexsort((-frequency[offered], -votes, -support[offered] * votes))
            given = np.append(given, offered[order][: count - len(given)])
        lists.append(given)
    indptr = np.cumsum([0, *map(len, lists)])
    parts = (np.ones(indptr[-1], np.int64), np.concatenate(lists), indptr)
    return sp.csr_array(parts, shape=(len(lists), tags.shape[1]))


def evaluate(true: sp.csr_array, given: sp.csr_array) -> dict[str, float]:
    """Average precision and recall over the tags in `true`, and count the tags ever found."""
    wanted, offered, right = (marks.sum(axis=0) for marks in (true, given, true.multiply(given)))
    occurs = wanted > 0
    if not occurs.any():
        return {"precision": 0.0, "recall": 0.0, "recalled": 0}
    return {
        "precision": float((right / np.maximum(offered, 1))[occurs].mean()),
        "recall": float((right[occurs] / wanted[occurs]).mean()),
        "recalled": int((right > 0).sum()),
    }


def f1(scores: dict[str, float]) -> float:
    precision, recall = scores["precision"], scores["recall"]
    return 2 * precision * recall / (precision + recall) if precision else 0.0


def _tags_of(tags: sp.csr_array, row: int) -> np.ndarray:
    return tags.indices[tags.indptr[row] : tags.indptr[row + 1]]


def _smallest_keys(block: np.ndarray, first_column: int, count: int) -> np.ndarray:
    """Find each row's least distances, packed with their columns so that ties break alike."""
    columns = np.arange(first_column, first_column + block.shape[1])
    last = min(count, block.shape[1]) - 1
    strips = (
        np.partition(search.order_keys(strip) << _COLUMN_BITS | columns, last)[:, :count].copy()
        for strip in np.array_split(block, 1 + len(block) // 64)
    )
    return np.sort(np.concatenate(list(strips)))


def _in_tile(distances: Matrix, count: int, tile: Tile) -> tuple[Tile, np.ndarray]:
    rows, columns, _ = tile
    return tile, _smallest_keys(distances.block(rows, columns), columns.start, count)


def _leave_one_out(tags: sp.csr_array, neighbors: int, count: int, among: np.ndarray) -> np.ndarray:
    np.fill_diagonal(among, np.inf)
    keys = _smallest_keys(among, 0, max(1, min(neighbors, len(among) - 1)))
    return np.array(f1(evaluate(tags, transfer(tags, keys & (2**_COLUMN_BITS - 1), count))))
