"""Performance measures over replications, each with its Monte Carlo standard error.

Every replication counts, so one that is not finite makes a mean not finite.
"""

import collections
import math

import numpy as np


class Tally:
    """Named series that arrive in blocks, of which only a few sums are kept."""

    def __init__(self) -> None:
        self._blocks: dict[str, list[tuple[float, ...]]] = collections.defaultdict(list)
        self._values: dict[str, list[tuple[np.ndarray, np.ndarray]]] = collections.defaultdict(list)

    @np.errstate(invalid="ignore", over="ignore")
    def add(self, **series: np.ndarray) -> None:
        """A further block of each series."""
        for name, values in series.items():
            if values.size:
                deviations = values - (mean := values.mean())
                squares = deviations**2
                centred = squares - (square := squares.mean())
                third, fourth = np.mean(deviations * squares), np.mean(centred**2)
                self._blocks[name].append((values.size, mean, square, third, fourth))

    def add_hits(self, **series: np.ndarray) -> None:
        """The same for series of true and false, which are only counted."""
        for name, hits in series.items():
            self._blocks[name].append((hits.size, int(np.count_nonzero(hits))))

    def keep(self, **series: np.ndarray) -> None:
        """The same for series whose median is wanted. Each distinct value is kept."""
        for name, values in series.items():
            self._values[name].append(np.unique(values, return_counts=True))

    def count(self, name: str) -> int:
        """The length of a series so far."""
        return sum(int(block[0]) for block in self._blocks[name])

    def hits(self, name: str) -> int:
        """How many were true."""
        return sum(int(block[1]) for block in self._blocks[name])

    @np.errstate(invalid="ignore", over="ignore")
    def _moments(self, name: str) -> tuple[float, float, float]:
        """The mean, the mean squared deviation, and the variance of the squared deviations."""
        if not self._blocks[name]:
            return math.nan, math.nan, math.nan
        sizes, means, squares, thirds, fourths = np.transpose(self._blocks[name])
        weights = sizes / sizes.sum()
        # Measured from one of them, equal means keep their bits.
        origin = means[0] if np.isfinite(means[0]) else 0.0
        mean = origin + np.sum(weights * (means - origin))
        gaps = means - mean
        square = np.sum(weights * (squares + gaps**2))
        within = fourths + 4 * gaps * (thirds + gaps * squares)
        return mean, square, np.sum(weights * (within + (squares + gaps**2 - square) ** 2))

    def average(self, name: str) -> float:
        """The mean alone."""
        return self._moments(name)[0]

    def spread(self, name: str) -> float:
        """The standard deviation alone."""
        count = self.count(name)
        return math.sqrt(self._moments(name)[1] * count / (count - 1)) if count > 1 else math.nan

    def proportion(self, name: str) -> dict[str, float]:
        """A share, with the binomial standard error."""
        share = self.hits(name) / self.count(name)
        return {name: share, f"{name}_se": math.sqrt(share * (1 - share) / self.count(name))}

    def mean(self, name: str) -> dict[str, float]:
        """A mean, with the standard error sd / sqrt(replications)."""
        error = self.spread(name) / math.sqrt(max(self.count(name), 1))
        return {name: self.average(name), f"{name}_se": error}

    def standard_deviation(self, name: str, of: str) -> dict[str, float]:
        """A standard deviation, with a delta-method standard error that assumes no normality."""
        sd, error = self.spread(of), math.nan
        if self.count(of) > 1:
            variance = np.maximum(self._moments(of)[2], 0) / (self.count(of) - 1)
            error = math.sqrt(variance) / (2 * sd) if sd else 0.0
        return {name: sd, f"{name}_se": error}

    def median(self, name: str, *of: str) -> dict[str, float]:
        """A median, with half the distance between the quantiles one standard error either side."""
        blocks = [block for each in of for block in self._values[each] if block[0].size]
        if not blocks:
            return {name: math.nan, f"{name}_se": math.nan}
        values, counts = map(np.concatenate, zip(*blocks, strict=True))
        order = np.argsort(values)
        through = counts[order].cumsum()
        ranks = (through[-1] - 1) * (0.5 + np.array([-0.5, 0, 0.5]) / math.sqrt(through[-1]))
        below, above = (
            values[order[np.searchsorted(through, rounded(ranks), "right")]]
            for rounded in (np.floor, np.ceil)
        )
        low, middle, high = below + ranks % 1 * (above - below)
        return {name: middle, f"{name}_se": (high - low) / 2}
