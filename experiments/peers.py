"""The NumPy scripts that a careful user would write instead of a study.

Each takes a generator, n and a number of replications, and returns the posterior mean and the
ends of the 95% interval for each. Draws are float32 where NumPy has that, in cache-sized blocks.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

DRAWS = 1000
# The size, and the decays of the truth and of the prior. By default they are workload A's.
Sieve = tuple[int, float, float] | None


def _summarise(draw_block: Callable[[int], np.ndarray], size: int) -> list[float]:
    block = max(1, min(DRAWS, 2**16 // size))
    blocks = [draw_block(min(block, DRAWS - done)) for done in range(0, DRAWS, block)]
    return _mean_and_ends(np.concatenate(blocks))


def _mean_and_ends(psi: np.ndarray) -> list[float]:
    psi.sort()
    return [psi.mean(dtype=float), psi[24], psi[-25]]


def _entropies(rng: np.random.Generator, shape: np.ndarray, draws: int) -> np.ndarray:
    f = rng.standard_gamma(shape, (draws, shape.size), np.float32)
    f *= shape.size / f.sum(axis=1, keepdims=True)
    return np.einsum("ij,ij->i", f, np.log(np.maximum(f, 1e-30))) / shape.size


def _corrected_entropies(
    rng: np.random.Generator, shape: np.ndarray, counts: np.ndarray, draws: int
) -> np.ndarray:
    """The one-step correction leaves the mean of log f under the Bayesian bootstrap."""
    f, weights = (rng.standard_gamma(x, (draws, shape.size), np.float32) for x in (shape, counts))
    f *= shape.size / f.sum(axis=1, keepdims=True)
    return np.einsum("ij,ij->i", weights, np.log(np.maximum(f, 1e-30))) / weights.sum(axis=1)


def _sieve(n: float, sieve: Sieve = None) -> tuple[np.ndarray, np.ndarray]:
    """The true coefficients and the prior's scales."""
    size, true_decay, decay = sieve or (math.floor(n / math.log(n)), 1, 0.25)
    k = np.arange(1.0, size + 1)
    return k**-true_decay, k**-decay


def gaussian_draws(
    rng: np.random.Generator,
    n: float,
    replications: int,
    tempering: float = 1.0,
    sieve: Sieve = None,
) -> np.ndarray:
    """The squared norm under the Gaussian sieve, from draws. A tempered interval is rescaled."""
    signal, scales = _sieve(n, sieve)
    weight = 1 / (1 + 1 / (tempering * n * scales**2))
    sd = np.sqrt(weight / (tempering * n)).astype(np.float32)

    def replicate() -> list[float]:
        mean = (weight * rng.normal(signal, n**-0.5)).astype(np.float32)

        def draw_block(draws: int) -> np.ndarray:
            f = rng.standard_normal((draws, signal.size), np.float32)
            f *= sd
            f += mean
            return np.einsum("ij,ij->i", f, f)

        return _summarise(draw_block, signal.size)

    results = np.array([replicate() for _ in range(replications)])
    return results[:, :1] + tempering**0.5 * (results - results[:, :1])


def gaussian_cumulants(rng: np.random.Generator, n: float, replications: int) -> np.ndarray:
    """The same from three cumulants and no draws, which is bvmjax's idea without its check."""
    signal, scales = _sieve(n)
    weight = 1 / (1 + 1 / (n * scales**2))
    variance, orders = weight / n, np.arange(1, 4)
    factors = 2.0 ** (orders - 1) * special.factorial(orders)
    constants = factors / orders * (variance[:, None] ** orders).sum(axis=0)
    slopes = factors * variance[:, None] ** (orders - 1) * weight[:, None] ** 2
    block, z = max(1, 2**16 // signal.size), special.ndtri([0.025, 0.975])
    results = []
    for done in range(0, replications, block):
        observed = rng.standard_normal((min(block, replications - done), signal.size))
        observed *= n**-0.5
        observed += signal
        observed *= observed
        mean, second, third = (constants + observed @ slopes).T[..., None]
        results.append(
            np.hstack([mean, mean + np.sqrt(second) * z + third / second * (z**2 - 1) / 6])
        )
    return np.concatenate(results)


def uniform_draws(
    rng: np.random.Generator, n: float, replications: int, bound: float, sieve: Sieve = None
) -> np.ndarray:
    """The squared norm under the uniform sieve, by inverting the normal CDF."""
    signal, scales = _sieve(n, sieve)

    def replicate() -> list[float]:
        observed = rng.normal(signal, n**-0.5)
        low, high = special.ndtr((np.outer([-bound, bound], scales) - observed) * n**0.5)

        def draw_block(draws: int) -> np.ndarray:
            uniform = low + (high - low) * rng.random((draws, signal.size))
            f = observed + n**-0.5 * special.ndtri(uniform)
            return np.einsum("ij,ij->i", f, f)

        return _summarise(draw_block, signal.size)

    return np.array([replicate() for _ in range(replications)])


def laplace_draws(
    rng: np.random.Generator, n: float, replications: int, sieve: Sieve
) -> np.ndarray:
    """The same under the Laplace sieve, whose posterior is a truncated normal on either side."""
    signal, scales = _sieve(n, sieve)

    def replicate() -> list[float]:
        centres = (np.outer([-1, 1], rng.normal(signal, n**-0.5)) - 1 / (n * scales)) * n**0.5
        masses = special.ndtr(centres)
        left = special.softmax(centres**2 / 2 + special.log_ndtr(centres), axis=0)[0]

        def draw_block(draws: int) -> np.ndarray:
            side, uniform = rng.random((2, draws, signal.size))
            centre, mass = (np.where(side < left, *each) for each in (centres, masses))
            f = centre - special.ndtri(uniform * mass)
            return np.einsum("ij,ij->i", f, f) / n

        return _summarise(draw_block, signal.size)

    return np.array([replicate() for _ in range(replications)])


def _linear_masses(edges: np.ndarray, slope: float) -> np.ndarray:
    return np.diff(edges * (1 + slope * (edges - 1) / 2))


def dirichlet_draws(
    rng: np.random.Generator,
    n: float,
    replications: int,
    bins: int,
    concentration: float = 1.0,
    one_step: bool = False,
    slope: float = 1.0,
) -> np.ndarray:
    """The negative entropy under a histogram, from gamma draws."""
    probabilities = _linear_masses(np.linspace(0, 1, bins + 1), slope)

    def replicate(counts: np.ndarray) -> list[float]:
        shape = (counts + concentration).astype(np.float32)
        if one_step:
            return _summarise(
                functools.partial(_corrected_entropies, rng, shape, counts.astype(np.float32)), bins
            )
        return _summarise(lambda draws: _entropies(rng, shape, draws), bins)

    return np.array(list(map(replicate, rng.multinomial(int(n), probabilities, replications))))


def random_bins(
    rng: np.random.Generator,
    n: float,
    replications: int,
    sizes: np.ndarray,
    rate: float = 5.0,
    slope: float = 1.0,
    concentration: float = 1.0,
) -> np.ndarray:
    """The negative entropy under a Poisson number of bins, which is one of `sizes`."""
    ends = [np.arange(size + 1) / size for size in sizes]
    edges = np.unique(np.concatenate(ends))
    places = [np.searchsorted(edges, each) for each in ends]
    left, right = (np.concatenate([p[part] for p in places]) for part in (np.s_[:-1], np.s_[1:]))
    starts, probabilities = np.cumsum(sizes) - sizes, _linear_masses(edges, slope)
    constants = sizes * np.log(rate) - special.gammaln(sizes + 1) + n * np.log(sizes)
    constants += special.gammaln(sizes * concentration) - sizes * special.gammaln(concentration)
    constants -= special.gammaln(sizes * concentration + n)

    def replicate() -> list[float]:
        below = np.append(0, rng.multinomial(int(n), probabilities).cumsum())
        shapes = below[right] - below[left] + concentration
        posterior = special.softmax(constants + np.add.reduceat(special.gammaln(shapes), starts))
        draws = rng.multinomial(DRAWS, posterior)
        psi = [
            _entropies(rng, shapes[starts[i] : starts[i] + sizes[i]].astype(np.float32), draws[i])
            for i in np.flatnonzero(draws)
        ]
        return _mean_and_ends(np.concatenate(psi))

    return np.array([replicate() for _ in range(replications)])


def chain_on_bins(heights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The stationary mean of f^2 for each row of heights, from the chain on bins and outside."""
    centres = np.pad(heights, ((0, 0), (0, 1)))
    inside = np.diff(special.ndtr(edges - centres[:, :, None]))
    # The balance of the last state gives way to the condition that the weights add up to 1.
    system = np.pad(inside - np.eye(*inside.shape[1:]), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    weights = np.linalg.solve(system.swapaxes(1, 2), np.eye(centres.shape[1])[-1])
    return np.sum(weights * centres**2, axis=1)


def _chain_on_nodes(heights: np.ndarray, edges: np.ndarray, bound: float = 3) -> np.ndarray:
    """The same through Chebyshev moments of f, which is bvmjax's idea."""
    nodes = np.polynomial.chebyshev.chebpts1(22)
    inside = np.diff(special.ndtr(edges - bound * nodes[:, None]))
    masses = np.column_stack([inside, 1 - inside.sum(axis=1)])
    series = np.linalg.solve(np.polynomial.chebyshev.chebvander(nodes, 21), masses)
    matrix = series @ np.polynomial.chebyshev.chebvander(
        np.pad(heights, ((0, 0), (0, 1))) / bound, 21
    )
    moments = np.linalg.solve(np.eye(21) - matrix[:, 1:, 1:].swapaxes(1, 2), matrix[:, 0, 1:, None])
    return bound**2 * (moments[:, 1, 0] + 1) / 2


def random_steps(
    rng: np.random.Generator,
    n: float,
    replications: int,
    sizes: np.ndarray,
    nodes: bool = False,
    scale: float = 1.5,
    rate: float = 20,
) -> np.ndarray:
    """Workload E. Both norms are computed, and the stationary one is returned."""
    n, half_width, bound = int(n), 2 * np.sqrt(np.log(n)), 3
    chains = rng.standard_normal((n + 101, replications))
    for time in range(1, n + 101):
        chains[time] += scale * np.tanh(chains[time - 1])
    edges = np.concatenate([np.linspace(-half_width, half_width, k + 1) for k in sizes])
    is_bin, starts = np.diff(edges) > 0, np.cumsum(sizes) - sizes
    log_prior = sizes * np.log(rate) - special.gammaln(sizes + 1)
    grid = np.linspace(-10, 10, 400)
    kernel = special.softmax(-((grid - scale * np.tanh(grid)[:, None]) ** 2) / 2, axis=1)
    law = np.linalg.matrix_power(kernel, 1024)[0]
    true_masses = np.diff(special.ndtr(edges[:, None] - scale * np.tanh(grid)) @ law)[is_bin]

    results = []
    for chain in chains[100:].T.copy():
        order = np.argsort(chain[:-1])
        ends = np.searchsorted(chain[order], edges)
        visits = np.diff(ends)[is_bin].clip(min=1e-9)
        means = np.diff(np.append(0, np.cumsum(chain[order + 1]))[ends])[is_bin] / visits
        sds = visits**-0.5
        low, high = (special.ndtr((end - np.abs(means)) / sds) for end in (-bound, bound))
        terms = visits * means**2 / 2 + np.log(sds * (high - low) * np.sqrt(np.pi / 2) / bound)
        counts = rng.multinomial(DRAWS, special.softmax(log_prior + np.add.reduceat(terms, starts)))
        draws = []
        for index in np.flatnonzero(counts):
            part = slice(starts[index], starts[index] + sizes[index])
            scores = special.ndtri(
                rng.uniform(low[part], high[part], (counts[index], sizes[index]))
            )
            heights = means[part] + np.copysign(sds[part], means[part]) * scores
            own = np.linspace(-half_width, half_width, sizes[index] + 1)
            stationary = (_chain_on_nodes if nodes else chain_on_bins)(heights, own)
            draws.append([stationary, heights**2 @ true_masses[part]])
        summary, _ = map(_mean_and_ends, np.concatenate(draws, axis=1))
        results.append(summary)
    return np.array(results)
