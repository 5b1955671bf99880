"""From a study to its cells, with the checks that need numbers. Nothing is simulated here."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax.core import AbstractFunctional, AbstractTruth
from bvmjax.functionals import recentring_shift
from bvmjax.samplers import AbstractSampler, Analytic, Exact, Nuts, restrict
from bvmjax.study.device import Device, host_memory
from bvmjax.study.errors import StudyError, located
from bvmjax.study.replicate import Cell
from bvmjax.study.spec import Study

# No route needs less for a coefficient or bin; checked before any array of that size exists.
_LEAST_BYTES_PER_COORDINATE = 150


@dataclasses.dataclass(frozen=True)
class Task:
    """A cell, with the routes that a replication takes in turn until one is reliable."""

    method: str
    n: int
    cell: Cell
    routes: tuple[AbstractSampler, ...]
    first_route_optional: bool

    @property
    def bytes(self) -> int:
        """The most memory that one replication takes."""
        functionals = len(self.cell.functionals)
        return max(route.cost(self.cell.prior, functionals).bytes for route in self.routes)


def _routes(sampler: str, draws: int) -> tuple[AbstractSampler, ...]:
    if sampler == "nuts":
        return Nuts(draws), Nuts(draws, 4, 0.95), Nuts(draws, 10, 0.99)
    if sampler == "auto":
        return Analytic(), Exact(draws)
    return (Analytic(),) if sampler == "analytic" else (Exact(draws),)


def _check_memory(needed: int, available: int, what: str, mend: str) -> None:
    if needed > available:
        raise StudyError(
            f"too large for memory: {what} would take about {needed / 1e9:,.1f} GB,"
            f" and {available / 1e9:,.1f} GB are available; {mend}"
        )


@jax.jit
def _true_values(truth: AbstractTruth, functionals: list[AbstractFunctional]) -> Array:
    return jnp.array([truth.true_value(functional) for functional in functionals])


def _check_true_value(value: float, error: float, n: int) -> None:
    if not math.isfinite(value):
        raise StudyError(
            "the true value is infinite for this truth; change the truth or the functional"
        )
    if not error <= 1e-4 * max(1, abs(value)) / math.sqrt(n):
        raise StudyError(
            "the true value is infinite for this truth, or too near it to be computed as"
            f" precisely as n = {n} needs; change the truth or the functional"
        )


def plan(study: Study, device: Device) -> list[Task]:
    """A task for each n and method, or a `StudyError` if one of them cannot work."""
    with located("replications"):
        needed = study.replications * len(study.functionals) * (150 + 20 * len(study.levels))
        _check_memory(needed, host_memory(), "the summary of one cell", "use fewer")
    with located("truth"):
        truth = study.truth.build()
    functionals = []
    for name, entry in study.functionals.items():
        with located(f"functionals.{name}"):
            functionals.append(entry.build())
    true_values, errors = np.asarray(_true_values(truth, functionals)).T
    for name, value, error in zip(study.functionals, true_values, errors, strict=True):
        with located(f"functionals.{name}"):
            _check_true_value(value, error, max(study.n))

    # Largest first, so that a study that is too large is refused soonest.
    tasks = [
        task
        for n in reversed(study.n)
        for task in _tasks_at(n, study, device, truth, functionals, true_values)
    ]
    return sorted(tasks, key=lambda task: task.n)


def _tasks_at(
    n: int,
    study: Study,
    device: Device,
    truth: AbstractTruth,
    functionals: list[AbstractFunctional],
    true_values: np.ndarray,
) -> list[Task]:
    def check_fits(needed: int, size: int) -> None:
        what = f"one replication with size {size:,} at n = {n}"
        _check_memory(needed, device.memory, what, "lower n, the prior's size or the draws")

    priors, routes = {}, {}
    for name, method in study.methods.items():
        parameters = method.prior_parameters(n)
        with located("draws"):
            routes[name] = _routes(method.sampler, study.draws)
        with located(f"methods.{name}.prior"):
            check_fits(_LEAST_BYTES_PER_COORDINATE * parameters["size"], parameters["size"])
            priors[name] = prior = method.prior.build(**parameters)
            for route in routes[name]:
                check_fits(route.cost(prior, len(functionals)).bytes, prior.size)

    with located("truth"):
        experiment = truth.experiment(n, [prior.size for prior in priors.values()])
    tasks = []
    for name, method in study.methods.items():
        restricted = restrict(priors[name], functionals)
        corrections = [
            recentring_shift(functional, n) if method.correction == "recentre" else 0.0
            for functional in restricted
        ]
        cell = Cell(
            study.model.build(),
            experiment,
            priors[name],
            restricted,
            jnp.asarray(true_values),
            jnp.array(corrections, float),
            jnp.array(study.levels, float),
            method.interval,
        )
        tasks.append(Task(name, n, cell, routes[name], method.sampler == "auto"))
    return tasks
