"""Choosing and tuning a cell's routes on a pilot, by counts of gradients and never by the clock."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from bvmjax.core import AbstractFixedPrior, AbstractStatistic
from bvmjax.priors import RandomSize
from bvmjax.samplers import (
    AbstractChain,
    AbstractSampler,
    AdaptiveIndependence,
    Hmc,
    Independence,
    Latent,
    Nuts,
)
from bvmjax.samplers.chains import LEAST_EFFECTIVE_SHARE, MOST_QUADRATURE_ERROR
from bvmjax.samplers.hamiltonian import SHALLOW_DOUBLINGS, AbstractHamiltonian
from bvmjax.samplers.independence import AbstractIndependence
from bvmjax.samplers.laplace import has_independent_coordinates
from bvmjax.study.batches import Kernel, simulate_statistics
from bvmjax.study.device import Device
from bvmjax.study.executables import call
from bvmjax.study.plan import Task

# Costly cells have many coordinates, so their posteriors vary little and a few of them suffice.
_PILOT_NANOSECONDS, _PILOT_RANGE, _DATA_RANGE = 1e9, (4, 32), (16, 128)
_PILOT_NUMBERS = 2**22
_STAGES_AND_THINNING, _FEW_FAILURES = ((0, 2), (1, 3), (3, 3)), 0.07
_HEAVINESS = (0.015, 0.05, 0.15, 0.45)
# Thinning stops at these gradients for each draw. Where there is a choice, it stops sooner.
_MOST_GRADIENTS, _MOST_LATENT_GRADIENTS, _MOST_THINNING_WITH_A_CHOICE = 32, 160, 8
# In Laplace coordinates 31 steps are ample, and a batch waits for its deepest tree.
_SHARED_DOUBLINGS = 5
# A posterior that allows this step is so nearly normal that three of them serve best.
_LONG_STEP = 0.7
_FINER = 3
# The best that a sampler can hope for, in effective draws for each gradient.
_CEILINGS = {Hmc: 0.8, Nuts: 0.27}


class Ladder(NamedTuple):
    """The routes that a replication takes in turn until one is reliable."""

    routes: list[AbstractSampler]
    failures: np.ndarray
    """Where an optional first route failed the pilot, by replication and functional."""


class Trial(NamedTuple):
    """A chain, with its results on the pilot."""

    chain: AbstractChain
    results: dict[str, np.ndarray]

    @property
    def effective_sizes(self) -> np.ndarray:
        """For each replication, the least tail effective sample size of a functional."""
        return np.nan_to_num(self.results["ess_tail"]).min(axis=1)

    @property
    def failed(self) -> np.ndarray:
        """For each replication, whether any functional failed."""
        return np.asarray(self.results["failed"].any(axis=1))

    @property
    def is_too_coarse(self) -> bool:
        """Whether a quadrature's error would fail many replications."""
        errors = self.results.get("quadrature_error", 0.0)
        return bool(np.quantile(errors, 0.75) > MOST_QUADRATURE_ERROR)

    @property
    def efficiency(self) -> float:
        """Effective draws for each gradient. Those of a failed chain count for little."""
        worth = np.where(self.failed, 0.1, 1.0)
        return worth @ self.effective_sizes / self.results["gradients"][:, 0].sum()


class Pilot:
    """Data sets with keys of their own, so that no replication depends on its neighbours."""

    def __init__(self, task: Task, key: PRNGKeyArray, device: Device, most: int) -> None:
        self._task, self._cell, self._key = task, task.cell, key
        self._device, self._most = device, most
        self._statistics: AbstractStatistic | None = None

    def ladder(self) -> Ladder:
        """The task's routes, tuned."""
        routes, failures = self._task.routes, np.zeros((1, len(self._cell.functionals)), bool)
        chains = [route for route in routes if isinstance(route, AbstractChain)]
        if chains:
            return Ladder(self._chain_ladder(chains), failures)

        ladder = list(map(self._fitted, routes))
        if ladder[-1] != routes[-1]:
            ladder.append(routes[-1])
        if self._task.automatic:
            first, second = (self._cell.cost(route).nanoseconds for route in ladder[:2])
            if isinstance(self._cell.prior, RandomSize) and first >= second:
                return Ladder(ladder[1:], failures)
            failures = self._run(ladder[0])["failed"]
        return Ladder(ladder, failures)

    def _count(self, route: AbstractSampler, limits: tuple[int, int]) -> int:
        budget = _PILOT_NANOSECONDS * (4 if isinstance(route, AbstractChain) else 1)
        return int(np.clip(budget // self._cell.cost(route).nanoseconds, *limits))

    def _run(self, route: AbstractSampler) -> dict[str, np.ndarray]:
        count = self._count(route, _PILOT_RANGE)
        kernel = Kernel(self._cell, route, self._device, self._most, pilot=True)
        return kernel(self._key, np.arange(count))

    def _fitted[Route: AbstractSampler](self, route: Route) -> Route:
        cell = self._cell
        # Truths from the prior have nothing in common, and a product needs nothing shared.
        if cell.truth is None or has_independent_coordinates(cell.model, cell.prior):
            return route
        if self._statistics is None:
            # Their Hessians are found all at once, and a large data set is typical by itself.
            fitting = max(1, _PILOT_NUMBERS // max(cell.numbers, 1))
            count = min(self._count(route, _DATA_RANGE), fitting)
            arguments = (self._key, cell, count, self._device.platform)
            self._statistics = call(simulate_statistics, *arguments, own_code=cell.own_code)
        return route.fitted(cell.model, cell.prior, self._statistics)

    def _chain_ladder(self, candidates: list[AbstractChain]) -> list[AbstractSampler]:
        if isinstance(self._cell.prior, AbstractFixedPrior) and self._cell.prior.dimension == 0:
            return list(candidates[:1])
        shared = self._fitted(candidates[0]).shared
        # Where there is a choice, `latent` stands by for a quadrature that is too coarse.
        standby: list[AbstractChain] = [each for each in candidates[1:] if isinstance(each, Latent)]
        candidates = candidates[: len(candidates) - len(standby)]
        best: Trial | None = None
        for candidate in candidates:
            if best is None or best.efficiency < _CEILINGS[type(candidate)]:
                trial = self._tuned(dataclasses.replace(candidate, shared=shared))
                if standby and trial.is_too_coarse:
                    finer = [dataclasses.replace(each, fineness=_FINER) for each in candidates]
                    return self._chain_ladder(finer * (candidate.fineness < _FINER) + standby)
                trial = self._thinned(trial)
                best = trial if best is None or trial.efficiency > best.efficiency else best
                # Its densities cost far less than the half of a gradient that they count for.
                if isinstance(candidate, AdaptiveIndependence) and trial.failed.mean() <= 0.25:
                    break
        assert best is not None
        # The last candidate is the sturdiest. On its own mode and curvature, it trusts no pilot.
        chain, last = best.chain, candidates[-1]
        if isinstance(last, AbstractIndependence):
            last = dataclasses.replace(chain, shared=None)
        elif type(last) is type(chain):
            last = dataclasses.replace(last, thinning=chain.thinning)
        sturdy: list[Any] = [_harder(last, 6, 0.97), _harder(last, 15, 0.99)]
        if isinstance(chain, AdaptiveIndependence):
            # It finds a second mode sooner than a trajectory does.
            sturdy[0] = _harder(chain, 10, 0.97)
        if standby:
            sturdy[1] = dataclasses.replace(sturdy[1], fineness=_FINER)
        sturdy += [_harder(each, 3, 0.95) for each in standby]
        # The few that would pass a mostly failing chain would be those that missed its trouble.
        return sturdy if best.failed.mean() > 0.5 else [chain, _harder(chain, 3, 0.95), *sturdy]

    def _tuned(self, chain: AbstractChain) -> Trial:
        if isinstance(chain, AdaptiveIndependence):
            for stages, thinning in _STAGES_AND_THINNING:
                trial = self._trial(dataclasses.replace(chain, stages=stages, thinning=thinning))
                if trial.failed.mean() < _FEW_FAILURES or trial.is_too_coarse:
                    break
            return trial
        if isinstance(chain, Independence):
            plain = self._trial(
                dataclasses.replace(chain, heaviness=_HEAVINESS[0], recentred=False)
            )
            if plain.results["acceptance"].mean() > 0.9 and not plain.failed.any():
                return plain
            variants = (dataclasses.replace(chain, heaviness=each) for each in _HEAVINESS)
            return max([plain, *map(self._trial, variants)], key=lambda trial: trial.efficiency)

        assert isinstance(chain, AbstractHamiltonian)
        if isinstance(chain, Nuts):
            trial = self._warmed_up(dataclasses.replace(chain, doublings=SHALLOW_DOUBLINGS))
            if trial.chain.step_size >= _LONG_STEP:  # type: ignore[attr-defined]
                return trial
            if chain.shared is not None:
                chain = dataclasses.replace(chain, doublings=_SHARED_DOUBLINGS)
        return self._warmed_up(chain)

    def _warmed_up(self, chain: AbstractHamiltonian) -> Trial:
        results = self._run(chain)
        if np.mean(results["divergences"] > 0) > 0.1:
            results = self._run(dataclasses.replace(chain, target_acceptance=0.95))
        step_size = float(np.quantile(results["step_size"], 0.25))
        return Trial(dataclasses.replace(chain, step_size=step_size, warm_up=0), results)

    def _trial(self, chain: AbstractChain) -> Trial:
        return Trial(chain, self._run(chain))

    def _thinned(self, trial: Trial) -> Trial:
        """Thin until few replications will need a second attempt."""
        needed = LEAST_EFFECTIVE_SHARE * trial.chain.draws
        thinning = trial.chain.thinning
        budget = _MOST_LATENT_GRADIENTS if isinstance(trial.chain, Latent) else _MOST_GRADIENTS
        most = int(budget * thinning * trial.chain.draws / trial.results["gradients"].mean())
        has_choice = self._task.automatic and not isinstance(trial.chain, Latent)
        most = min(most, _MOST_THINNING_WITH_A_CHOICE) if has_choice else most
        while thinning < most:
            low = np.quantile(trial.effective_sizes, 0.15)
            if low >= 1.2 * needed and trial.failed.mean() <= 0.25:
                break
            factor = max(2, 1.5 * needed / max(low, needed / 8))
            thinning = min(math.ceil(thinning * factor), most)
            trial = self._trial(dataclasses.replace(trial.chain, thinning=thinning))
        return trial


def _harder(chain: AbstractChain, work: int, acceptance: float) -> AbstractChain:
    """The chain with `work` times the transitions, and a shorter step or heavier tails."""
    chain = dataclasses.replace(chain, thinning=work * chain.thinning)
    if isinstance(chain, Independence):
        heaviness = max(chain.heaviness, min(3 * chain.heaviness, 0.15))
        return dataclasses.replace(chain, heaviness=heaviness, recentred=True)
    if isinstance(chain, AdaptiveIndependence):
        return dataclasses.replace(chain, stages=chain.stages + work)
    if isinstance(chain, Latent) and work > 3:
        chain = dataclasses.replace(chain, room=3 * chain.room)
    assert isinstance(chain, AbstractHamiltonian)
    return dataclasses.replace(chain, target_acceptance=acceptance, warm_up=50 * work)
