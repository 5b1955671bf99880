"""Several chains for one data set, which run until their diagnostics are adequate."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from bvmjax.fit.kernels import Kernel
from bvmjax.fit.modes import Normal
from bvmjax.fit.settings import Settings
from bvmjax.numerics.threefry import unrolled
from bvmjax.samplers.chains import CHAINS as STUDY_CHAINS
from bvmjax.samplers.chains import MAX_DIVERGENT_SHARE
from bvmjax.samplers.diagnostics import measure, standard_promotion
from bvmjax.samplers.hamiltonian import AbstractHamiltonian, Hmc
from bvmjax.samplers.targets import AbstractTarget, Affine
from bvmjax.study import mappings
from bvmjax.study.device import Device

CHAINS, BLOCK = 4, 250
_WARM_UP, _FIRST_STEP, _START_SHARE = 60, 0.6, 0.5
# The transitions for each draw, and the acceptance to which the step is tuned.
_ATTEMPTS = ((1, 0.85), (1, 0.9), (3, 0.95), (9, 0.99), (27, 0.998))

Watched = Callable[[np.ndarray], np.ndarray]


class Effort(NamedTuple):
    """How many blocks each chain keeps, what they must reach, and how the chains share cores."""

    blocks: int
    least_ess: float
    most_r_hat: float
    map: Callable = map


@dataclasses.dataclass(frozen=True)
class Chains:
    """Draws with the axes (chain, draw, coordinate), and the normal law that guided them."""

    positions: np.ndarray
    near: Normal
    diagnostics: dict[str, Any]

    @property
    def converged(self) -> bool:
        """Whether the diagnostics are adequate."""
        return self.diagnostics["converged"]

    @property
    def pooled(self) -> np.ndarray:
        """One chain after another."""
        return self.positions.reshape(-1, self.positions.shape[-1])


@Kernel
def _block(sampler: AbstractHamiltonian, seed: Array, target: Affine, first: Array) -> tuple:
    key = unrolled(jax.random.wrap_key_data(seed, impl="threefry2x32"))
    with standard_promotion():
        return sampler.chain(key, target, lambda z: z, first)


_measure = Kernel(measure, level=0)


def _sampler(thinning: int, acceptance: float, step: float, warm_up: int) -> Hmc:
    """Its numbers are arrays, so that every attempt shares one compilation."""
    numbers: Any = map(np.asarray, (thinning, acceptance, float(step), warm_up))
    return Hmc(STUDY_CHAINS * BLOCK, *numbers)


def _standardised(target: AbstractTarget, near: tuple[Any, Any]) -> Affine:
    return Affine(target, *near)


def _blocks(draws: int) -> int:
    return math.ceil(draws / CHAINS / BLOCK)


def count(settings: Settings, brief: bool) -> int:
    """How many draws the chains give, and so how many an exact sampler should."""
    return CHAINS * BLOCK * _blocks(settings.draws_needed if brief else settings.draws)


def brief(settings: Settings) -> Effort:
    """For one of many data sets. The noise of so few draws costs little coverage."""
    return Effort(_blocks(settings.draws_needed), least_ess=200, most_r_hat=1.03)


@contextlib.contextmanager
def full(target: AbstractTarget, dimension: int, settings: Settings) -> Iterator[Effort]:
    """For posteriors shaped like `target`. Their chains compile while the caller seeks a mode."""
    mappings.release_if_crowded()
    origin, blocks = np.zeros(dimension), _blocks(settings.draws)
    example = np.zeros(2, np.uint32), _standardised(target, (origin, np.eye(dimension))), origin

    def prepare() -> None:
        _block.compile(_sampler(1, 0.9, 1.0, 0), *example)

    # Compiled code lets go of Python's lock, so threads run it side by side.
    with futures.ThreadPoolExecutor(Device.default().cores) as pool:
        ready = pool.submit(prepare)

        def side_by_side(function: Callable, *arguments: Any) -> Iterator:
            _measure.compile(np.zeros((CHAINS, blocks * BLOCK)))
            ready.result()
            return pool.map(function, *arguments)

        yield Effort(blocks, least_ess=400, most_r_hat=1.01, map=side_by_side)


def _worst(quantities: np.ndarray) -> dict[str, float]:
    each = [_measure(values) for values in np.moveaxis(quantities, -1, 0) if np.ptp(values) != 0]
    worst = {"ess_bulk": np.min, "ess_tail": np.min, "r_hat": np.max}
    return {name: float(of([x[name] for x in each] or np.nan)) for name, of in worst.items()}


def _run(
    target: Affine, attempt: tuple[int, float], step: float, seeds: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, float, float, float]:
    """One chain's draws, its step, and its counts of divergences and gradients."""
    paths, counts = [], np.zeros(2)
    for number, seed in enumerate(seeds):
        sampler = _sampler(*attempt, step, 0 if number else _WARM_UP)
        path, totals, step, z = _block(sampler, seed, target, z)
        paths.append(path)
        counts += totals[:2]
    return np.concatenate(paths), step, counts[0], counts[1]


def sample(
    rng: np.random.Generator,
    target: AbstractTarget,
    near: Normal,
    watched: Watched,
    effort: Effort,
    patience: int = 50,
) -> Chains:
    """Each attempt starts where the last ended, in coordinates that fit the last one's draws.

    `watched` turns positions into the quantities that are judged, on a last axis. An attempt that
    takes more than `patience` gradients for each draw is the last.
    """
    ends = near.points(_START_SHARE * rng.standard_normal((CHAINS, near.centre.size)))
    step = _FIRST_STEP
    for number, attempt in enumerate(_ATTEMPTS):
        seeds = rng.integers(
            2**32, size=(CHAINS, effort.blocks if number else 1, 2), dtype=np.uint32
        )
        run = functools.partial(_run, _standardised(target, near), attempt, step)
        found = zip(*effort.map(run, seeds, near.standardised(ends)), strict=True)
        paths, steps, divergences, gradients = map(np.array, found)
        chains, draws = Chains(near.points(paths), near, {}), paths[..., 0].size
        if seeds.shape[1] == effort.blocks:
            worst = _worst(watched(chains.positions))
            converged = (
                min(worst["ess_bulk"], worst["ess_tail"]) >= effort.least_ess
                and worst["r_hat"] <= effort.most_r_hat
                and divergences.sum() <= MAX_DIVERGENT_SHARE * draws * attempt[0]
            )
            counts = {"divergences": int(divergences.sum()), "thinning": attempt[0]}
            chains.diagnostics.update(worst | counts | {"converged": bool(converged)})
            if converged or (number and gradients.sum() > patience * draws):
                break
        near, ends, step = near.matched(chains.pooled), chains.positions[:, -1], np.median(steps)
    return chains
