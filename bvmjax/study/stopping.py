"""How many replications a cell needs for a target standard error of coverage.

It is judged only at fixed checkpoints, from the replications before them. So neither chunks nor
interruptions move the end, and no short lucky run can bring it about.
"""

import math

import numpy as np

from bvmjax.study import layout, summary
from bvmjax.study.layout import Chunk
from bvmjax.study.shelf import Shelf, Survey
from bvmjax.study.spec import Study

_GROWTH = 1.15
# Imagined hits and misses. They keep the bias from stopping near a tenth of the standard error.
_PADDING = 10
# While other shards are behind, the coverage may yet move by this many standard errors.
_DOUBT = 3


def checkpoints(study: Study) -> list[int]:
    """The numbers of replications at which a cell may end. At the last it does."""
    if study.target_se is None:
        return [study.replications]
    last = min(math.ceil(0.25 / study.target_se**2), study.replications)
    counts, count = [], math.ceil(math.sqrt(_PADDING) / study.target_se)
    while count < last:
        counts.append(count)
        count = math.ceil(_GROWTH * count)
    return [*counts, last]


def at_once(study: Study, shards: int) -> int:
    """About how many replications of a cell one shard does between two checkpoints."""
    usual = study.replications if study.target_se is None else 0.01 / study.target_se**2
    return math.ceil(min(usual, study.replications) / shards)


def are_enough(hits: np.ndarray, seen: np.ndarray, count: np.ndarray, target: float) -> np.ndarray:
    """Whether `count` replications meet the target, if of `seen` among them `hits` cover."""
    rarer = (np.minimum(hits, seen - hits) + _PADDING) / (seen + 2 * _PADDING)
    error = np.sqrt(rarer * (1 - rarer) * (1 - seen / count) / (seen + 2 * _PADDING))
    rarer = np.minimum(rarer + _DOUBT * error, 0.5)
    return rarer * (1 - rarer) <= count * target**2


class Goal:
    """The replications that each cell needs, by what is stored. It reads each chunk once."""

    def __init__(self, shelf: Shelf, study: Study) -> None:
        self._shelf, self._study = shelf, study
        self.checkpoints = checkpoints(study)
        self._hits: dict[Chunk, np.ndarray] = {}

    def _count_hits(self, chunk: Chunk, interval: str) -> np.ndarray:
        """Before each checkpoint, for each level and functional."""
        study = self._study
        columns = ["functional", "replication", "true_value", *layout.end_columns(study.levels)]
        rows = self._shelf.read(chunk, columns)
        order = [("functional", "ascending"), ("replication", "ascending")]
        rows = rows.sort_by(order)
        covered = np.array([summary.covers(rows, level, interval) for level in study.levels])
        running = np.pad(covered.reshape(-1, len(chunk.indices)), ((0, 0), (1, 0))).cumsum(axis=1)
        return running[:, self._before(chunk)]

    def _before(self, chunk: Chunk) -> np.ndarray:
        return np.clip(np.array(self.checkpoints) - chunk.indices.start, 0, len(chunk.indices))

    def __call__(self, method: str, survey: Survey) -> int:
        """While some of them are missing, it is an estimate that errs upward."""
        study = self._study
        if study.target_se is None or not survey.sound:
            return self.checkpoints[-1]
        for chunk in set(survey.sound) - self._hits.keys():
            self._hits[chunk] = self._count_hits(chunk, study.methods[method].interval)
        hits = np.sum([self._hits[chunk] for chunk in survey.sound], axis=0)
        seen = np.sum([self._before(chunk) for chunk in survey.sound], axis=0)
        met = are_enough(hits, seen, np.array(self.checkpoints), study.target_se)
        return self.checkpoints[np.append(met[:, :-1].all(axis=0), True).argmax()]
