"""From a study to its cells, with the checks that need numbers."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bvmjax.core import AbstractExperiment, AbstractGeometry, AbstractPrior
from bvmjax.core.forms import OfBase
from bvmjax.functionals.maps import WeightedNorm, digits_for
from bvmjax.models import Augmented, Density, WhiteNoise
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.priors import RandomSize
from bvmjax.priors.covariances import Covariance
from bvmjax.samplers import (
    AbstractSampler,
    AdaptiveIndependence,
    Analytic,
    Exact,
    Hmc,
    Independence,
    Latent,
    Nuts,
    restrict,
)
from bvmjax.study import augmentation, experiments, extension, mappings, repairs, vetting
from bvmjax.study.device import Device
from bvmjax.study.errors import StudyError, located
from bvmjax.study.examiner import Examiner
from bvmjax.study.fits import fits_for
from bvmjax.study.limits import UnavailableError, efficiency
from bvmjax.study.parts import Parts
from bvmjax.study.prior_builder import PriorBuilder
from bvmjax.study.replicate import Cell, FixedTruth, height_bound
from bvmjax.study.size_range import LikelySizes, likely_sizes
from bvmjax.study.spec import Study, check_sampler
from bvmjax.study.user_code import blamed

# No route needs less for a coefficient or bin; checked before any array of that size exists.
_LEAST_BYTES_PER_COORDINATE = 150
# What `auto` tries, for each source of the constant. `Latent` stands by in case quadrature fails.
_AUGMENTED_CHAINS: dict[str, list[Any]] = {
    "symmetry": [AdaptiveIndependence, Nuts],
    "quadrature": [AdaptiveIndependence, Nuts, Latent],
    "latent": [Latent],
}


@dataclasses.dataclass(frozen=True)
class Task:
    """A cell with its untuned routes. A pilot tunes them, and chooses among them."""

    method: str
    n: int
    cell: Cell
    routes: tuple[AbstractSampler, ...]
    likely: LikelySizes | None = None
    """Of a random number of bins."""
    geometry: AbstractGeometry | None = None
    """Of a general model, for the prediction."""
    without_theory: str = ""
    """Why the cell has no examiner."""

    @property
    def automatic(self) -> bool:
        """Whether there is a choice."""
        return len(self.routes) > 1

    @property
    def bytes(self) -> int:
        """The most memory that one replication takes."""
        return max(self.cell.cost(route).bytes for route in self.routes)

    @property
    def mappings(self) -> int:
        """The most memory mappings that its compiled code takes."""
        return mappings.most_needed(self.routes, len(self.cell.prior.sizes))


class Plan(NamedTuple):
    """The tasks, and what the study file left open and a resumed run must settle alike."""

    tasks: list[Task]
    resolved: dict[str, Any]
    parts: Parts
    covariances: dict[str, Covariance]
    """Of each method with a Gaussian process."""


def _check_memory(needed: int, available: int, what: str, mend: str) -> None:
    if needed > available:
        raise StudyError(
            f"too large for memory: {what} would take about {needed / 1e9:,.1f} GB,"
            f" and {available / 1e9:,.1f} GB are available; {mend}"
        )


def plan(
    study: Study, device: Device, generations: dict[int, list[list[str]]] | None = None
) -> Plan:
    """A task for each n and method, or a `StudyError` if one of them cannot work.

    `generations` groups the methods at each n by when they came to a folder.
    """
    planner, generations = (
        _Planner(study, device),
        generations or extension.generations(None, study),
    )
    # Largest first, so that a study that is too large is refused soonest.
    tasks = [task for n in reversed(study.n) for task in planner.tasks_at(n, generations[n])]
    priors = {(task.method, task.n): task.cell.prior for task in tasks}

    def sizes(methods: Iterable[str], n: int) -> list[int]:
        return sorted({int(size) for method in methods for size in priors[method, n].sizes})

    resolved = {
        "sizes": {str(n): sizes(study.methods, n) for n in study.n},
        "partitions": {
            str(n): [{"methods": names, "sizes": sizes(names, n)} for names in generations[n]]
            for n in study.n
        },
        "covariances": planner.priors.fingerprints(),
        "modules": planner.parts.code.digests,
        "user_values": planner.fingerprints,
    }
    tasks.sort(key=lambda task: task.n)
    return Plan(tasks, resolved, planner.parts, planner.priors.covariances)


class _Planner:
    def __init__(self, study: Study, device: Device) -> None:
        self.study, self.device, self.parts = study, device, Parts(study)
        self.priors, self.efficiency = PriorBuilder(study, self.parts), efficiency(self.parts)
        self.fingerprints: dict[str, dict[str, list[float]]] = {}

    def _check_fits(self, needed: int, size: int, n: int) -> None:
        what = f"one replication with size {size:,} at n = {n}"
        _check_memory(needed, self.device.memory, what, "lower n, the prior's size or the draws")

    def _tempering(self, name: str) -> float:
        """Calibration is of the posterior itself, with no repair."""
        return 1.0 if self.study.calibrate else self.study.methods[name].tempering

    def _routes(
        self, name: str, structure: str, analytic: bool, model: object = None
    ) -> tuple[AbstractSampler, ...]:
        sampler = self.study.methods[name].sampler
        chains: list[Any] = [Independence, Hmc, Nuts]
        if isinstance(model, AbstractLinearIndex):
            chains = [AdaptiveIndependence, Nuts] + [Hmc] * (sampler != "auto")
        if isinstance(model, Augmented):
            chains = [AdaptiveIndependence, Hmc, Nuts, Latent]
            chains = _AUGMENTED_CHAINS[model.constant] if sampler == "auto" else chains
            if self._tempering(name) < 1:
                chains = [kind for kind in chains if kind is not Latent]
        if sampler != "auto":
            every: list[Any] = [Analytic, Exact, *chains]
            kinds = [kind for kind in every if kind.name == sampler]
        elif structure in ("conjugate", "random"):
            kinds = [Analytic, Exact] if analytic else [Exact]
        else:
            kinds = chains
        keys = {"specification": True} if isinstance(model, Augmented) else {}
        with located("draws"):
            return tuple(
                Analytic() if kind is Analytic else kind(self.study.draws, **keys) for kind in kinds
            )

    def tasks_at(self, n: int, generations: list[list[str]]) -> list[Task]:
        mappings.release_if_crowded()
        priors = {}
        for name, method in self.study.methods.items():
            size = method.prior_parameters(n).get("size", 0)
            with located(f"methods.{name}.prior"):
                self._check_fits(_LEAST_BYTES_PER_COORDINATE * size, size, n)
                with blamed("cannot be made", passing=ValueError):
                    priors[name] = prior = self.priors(name, n)
            if not self.study.has_user_objects:
                # Before the data's cells are integrated, which for so many would take long.
                for route in self._routes(name, method.prior.structure, analytic=True):
                    with located(f"methods.{name}.prior"):
                        self._check_fits(route.cost(prior, 1).bytes, prior.sizes[-1], n)
        laws: dict[str, AbstractExperiment] = {}
        if not self.study.calibrate or self.study.has_user_objects:
            # Truths from each method's own prior leave nothing to pair.
            generations = [list(priors)] if self.study.calibrate else generations
            with located("truth"), blamed("cannot generate data", passing=ValueError):
                laws = experiments.by_method(self.parts, n, priors, generations)
        return [
            self._with_theory(self._task(name, n, prior, laws.get(name)))
            for name, prior in priors.items()
        ]

    def _functionals(self, n: int, prior: AbstractPrior, bins: int) -> dict[str, Any]:
        names, built = self.study.functionals, self.parts.functionals
        functionals: dict[str, Any] = dict(zip(names, built, strict=True))
        for (name, entry), value in zip(names.items(), self.parts.true_values, strict=True):
            if entry.kind == "integral" and "nodes" not in entry.parameters:
                with located(f"functionals.{name}"):
                    functionals[name] = vetting.with_enough_nodes(functionals[name], bins, n)
            if entry.kind == "weighted_norm" and functionals[name].needs_draws:
                truth = (
                    (0.0,) if self.study.calibrate else (value, self.parts.resolutions.mixing_time)
                )
                digits = digits_for(n, height_bound(prior), *truth)
                functionals[name] = WeightedNorm(digits=digits)
        return functionals

    def _likely(self, prior: AbstractPrior, n: int) -> LikelySizes | None:
        truth = self.parts.resolutions
        unknown = self.study.calibrate or self.parts.general_model or truth.parameter is None
        if unknown or not isinstance(prior, RandomSize):
            return None
        fits = fits_for(prior.family, truth, n)
        return None if fits is None else likely_sizes(prior, fits, n)

    def _task(
        self, name: str, n: int, prior: AbstractPrior, experiment: AbstractExperiment | None
    ) -> Task:
        study, parts, method = self.study, self.parts, self.study.methods[name]
        if isinstance(parts.model, AbstractLinearIndex) and n <= prior.sizes[0]:
            raise StudyError(f"n: {n} is too few for {prior.sizes[0]} coefficients; use more")
        tempering = self._tempering(name)
        correction = "none" if study.calibrate else method.correction
        likely = self._likely(prior, math.ceil(tempering * n))
        least_size = int(likely.sizes[0]) if likely else prior.sizes[0]
        functionals = self._functionals(n, prior, least_size)
        model, structure, fingerprint = parts.model, method.prior.structure, []
        analytic = not any(each.needs_draws for each in functionals.values())
        if study.has_user_objects:
            assert experiment is not None
            with located(f"methods.{name}"):
                verdict = vetting.vet(parts.model, experiment, prior, functionals, tempering)
            prior, structure, analytic = verdict.prior, verdict.structure, verdict.analytic
            fingerprint = [*parts.true_values.tolist(), *verdict.fingerprint]
            self.fingerprints.setdefault(name, {})[str(n)] = fingerprint
        restricted, one_step = restrict(prior, built := list(functionals.values())), None
        if correction == "one_step" and experiment is not None:
            with located(f"methods.{name}.correction"):
                one_step, experiment = repairs.one_step(
                    parts, self.efficiency, n, experiment, prior, built, least_size
                )
            analytic = all(one_step.linear)
        if method.augment:
            with located(f"methods.{name}.augment"):
                model = augmented = augmentation.augmented_model(parts, prior)
            prior = augmentation.augmented_prior(prior, augmented, method.delta_sd)
            structure = "latent" if augmented.constant == "latent" else "augmented"
            if structure == "latent" and tempering < 1:
                raise StudyError(
                    f"methods.{name}.tempering: needs the augmented model's constant, for which the"
                    " model needs a `support`"
                )
            restricted = list(map(OfBase, restricted))
            fingerprint += np.asarray(augmented.unit).tolist()
        with located(f"methods.{name}.sampler"):
            check_sampler(method.sampler, structure, analytic)

        with located(f"methods.{name}.correction"):
            corrections = [
                (1 + 1 / tempering) / 2 * vetting.recentring(each, prior, n)
                if correction == "recentre"
                else 0.0
                for each in built
            ]
        truth = None
        if experiment is not None and not study.calibrate:
            truth = FixedTruth(experiment, jnp.asarray(parts.true_values))
        cell = Cell(
            model,
            # Where n does not shape the data, cells share a compilation across it.
            jnp.asarray(n, float) if type(parts.model) in (WhiteNoise, Density) else n,
            truth,
            prior,
            restricted,
            jnp.asarray(np.array(corrections)),
            jnp.asarray(np.array(study.levels)),
            method.interval,
            tempering=tempering,
            rescaled=correction == "rescale",
            one_step=one_step,
            own_code=not study.has_user_objects,
        )
        if parts.general_model:
            with (
                located(f"methods.{name}"),
                blamed("its data cannot be simulated or estimated from"),
            ):
                cell = cell.measured()
        task = Task(name, n, cell, self._routes(name, structure, analytic, model), likely)
        with located(f"methods.{name}.prior"):
            self._check_fits(task.bytes, prior.sizes[-1], n)
        return task

    def _with_theory(self, task: Task) -> Task:
        cell = task.cell
        if cell.truth is None or self.study.theory_replications == 0:
            return task
        try:
            limit = self.efficiency.limit(task.n, cell.truth.experiment, cell.prior)
        except UnavailableError as reason:
            return dataclasses.replace(task, without_theory=str(reason))
        examiner = Examiner(*limit[:3], task.n, self.study.seed, self.study.theory_replications)
        cell = dataclasses.replace(cell, examiner=examiner)
        return dataclasses.replace(task, cell=cell, geometry=limit.geometry)
