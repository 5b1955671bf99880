"""What the theory says of a study, with nothing simulated."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bvmjax import models, priors, theory
from bvmjax.core.geometry import least_mass
from bvmjax.priors.sieves import AbstractSieve
from bvmjax.priors.steps import AbstractSteps
from bvmjax.study import mappings, shortfall
from bvmjax.study.concentration import Process
from bvmjax.study.device import Device, numerical_settings
from bvmjax.study.forecast import forecast
from bvmjax.study.limits import DensityEfficiency
from bvmjax.study.plan import Plan, Task, plan
from bvmjax.study.resolutions import USUAL
from bvmjax.study.spec import StudySource, load_study, located_in

PREDICTION_COLUMNS = [
    *("method", "functional", "n", "level", "interval", "size", "efficient_variance"),
    *shortfall.PREDICTED,
    "note",
]
CONDITION_COLUMNS = ["method", "functional", "n", "equation", "quantity", "value", "needs"]

# Each quantity's equation, and what the theorem asks of it as n grows.
QUANTITIES = {
    "signal_to_scale": ("3.2", "bounded"),
    "scale_to_noise": ("3.2", "at least 1"),
    "gaussian_sum": ("3.3", "to 0"),
    "bound_ratio": ("3.4", "above 1"),
    "uniform_sum": ("3.4", "to 0"),
    "lipschitz_sum": ("3.6", "to 0"),
    "fewest_bins": ("4.6", ""),
    "most_bins": ("4.6", "at most n / log(n)^2"),
    "prior_mass": ("4.9", "to 0"),
    "bound_margin": ("5.2", "above 0"),
    "outside_bins": ("5.2", "to 0"),
    "ratio_in_ball": ("5.3", "to 0"),
    "posterior_ratio": ("5.3", "to 0"),
    "projection_bias": ("4.7", "to 0"),
    "projected_variance": ("4.7", "to V"),
    "variance_gap": ("4.10", "to 0"),
    "process_gap": ("4.10", "to 0"),
    "remainder": ("4.11", "to 0"),
    "no_bias": ("4.12", "to 0"),
    "epsilon": ("4.16", "to 0"),
    "small_ball": ("4.16", ""),
    "decentring": ("4.16", ""),
    "squared_rate": ("4.16", "to 0, if the functional is not linear"),
    "zeta": ("4.17", "to 0"),
    "rate_product": ("4.18", "to 0"),
}
_LEAST_CELLS, _CELLS_PER_BIN, _MOST_CELLS = 2**16, 16, 2**22

Numbers = Iterator[tuple[str, dict[str, Any]]]
_histogram_conditions = eqx.filter_jit(theory.histogram_conditions)


@eqx.filter_jit
def _step_conditions(prior: AbstractSteps, truth: Any, functionals: list, n: int) -> list[dict]:
    return [theory.step_conditions(prior, truth, functional, n) for functional in functionals]


def _across(sizes: np.ndarray, most: int) -> np.ndarray:
    return sizes[np.unique(np.linspace(0, sizes.size - 1, most).round().astype(int))]


def _worst(by_size: pd.DataFrame) -> dict[str, float]:
    return {quantity: max(values, key=abs) for quantity, values in by_size.items()}


class Explanation(NamedTuple):
    """Two data frames. A condition on the prior alone has the functional ""."""

    predictions: pd.DataFrame
    conditions: pd.DataFrame


class _Conditions:
    def __init__(self, planned: Plan, names: list[str]) -> None:
        self._parts, self._names = planned.parts, names
        self._efficiency = DensityEfficiency(planned.parts)
        self._processes = functools.cache(lambda name: Process(planned.covariances[name], USUAL))
        self._gaussian = planned.covariances.keys()

    def __call__(self, task: Task) -> Numbers:
        prior, model = task.cell.prior, self._parts.model
        if isinstance(model, models.WhiteNoise) and isinstance(prior, AbstractSieve):
            yield "", theory.sieve_conditions(prior, self._parts.resolutions.parameter, task.n)
        elif isinstance(model, models.Density) and task.method in self._gaussian:
            yield from self._process(task)
        elif isinstance(model, models.Density) and isinstance(prior, priors.Histogram):
            yield from self._histogram(task, np.array([prior.size]), lambda _: prior.concentration)
        elif isinstance(model, models.Autoregression) and isinstance(prior, AbstractSteps):
            yield from self._steps(task, [prior])
        elif task.likely is not None:
            assert isinstance(prior, priors.RandomSize)
            sizes, family = task.likely.sizes, prior.family
            yield "", {"fewest_bins": sizes[0], "most_bins": sizes[-1]}
            if isinstance(family, priors.Histograms):
                yield from self._histogram(task, _across(sizes, 8), family.concentration_at)
            else:
                yield from self._steps(task, list(map(family.member, _across(sizes, 3))))

    def _steps(self, task: Task, members: list[Any]) -> Numbers:
        truth = self._parts.resolutions.parameter
        found = [
            _step_conditions(member, truth, self._parts.functionals, task.n) for member in members
        ]
        for position, name in enumerate(self._names):
            worst = _worst(pd.DataFrame([each[position] for each in found]).astype(float))
            own = {"projection_bias": worst.pop("projection_bias")}
            if position == 0:
                yield "", worst
            yield name, own

    def _histogram(self, task: Task, sizes: np.ndarray, concentration: Any) -> Numbers:
        """Each is the one of these sizes that is farthest from its limit."""
        largest, truth = int(sizes[-1]), self._parts.resolutions.parameter
        cells = max(min(max(_LEAST_CELLS, _CELLS_PER_BIN * largest), _MOST_CELLS), largest)
        width = None if task.likely is None else largest
        targets = zip(self._names, self._parts.functionals, self._parts.true_values, strict=True)
        for position, (name, functional, true_value) in enumerate(targets):
            each = pd.DataFrame(
                _histogram_conditions(
                    truth,
                    functional,
                    task.cell.n,
                    largest if width is None else jnp.asarray(size, float),
                    jnp.asarray(concentration(float(size))),
                    cells=cells,
                    width=width,
                    true_value=true_value,
                )
                for size in sizes
            ).astype(float)
            worst = _worst(each)
            worst["projected_variance"] = each["projected_variance"][each["variance_gap"].argmax()]
            of_prior = {"prior_mass": worst.pop("prior_mass")}
            if position == 0:
                yield "", of_prior
            yield name, worst

    def _process(self, task: Task) -> Numbers:
        process, masses = self._processes(task.method), self._parts.resolutions.at(USUAL)
        rates = process.contraction(np.log(USUAL * masses.clip(min=least_mass(np.float64))), task.n)
        yield "", rates | {"squared_rate": math.sqrt(task.n) * rates["epsilon"] ** 2}
        influences, _ = self._efficiency.expanded(USUAL)
        for name, influence in zip(self._names, influences, strict=False):
            zeta = process.approximation(influence, task.n)
            yield name, {"zeta": zeta, "rate_product": math.sqrt(task.n) * rates["epsilon"] * zeta}


def _size(task: Task) -> float:
    return task.cell.prior.sizes[-1] if task.likely is None else np.dot(*task.likely)


def explain(study: StudySource) -> Explanation:
    """The predicted coverage and the paper's conditions, for a TOML file or a dictionary."""
    checked = load_study(study).model_copy(update={"calibrate": False, "theory_replications": 1})
    names, predictions, conditions = list(checked.functionals), [], []
    with located_in(study), numerical_settings():
        planned = plan(checked, Device.default())
        numbers = _Conditions(planned, names)
        order = list(checked.methods)
        for task in sorted(planned.tasks, key=lambda task: order.index(task.method)):
            mappings.release_if_crowded()
            cell, interval = {"method": task.method, "n": task.n}, task.cell.interval
            records = [{}] * len(names) if task.without_theory else forecast(task, planned.parts)
            for name, record in zip(names, records, strict=True):
                variance = np.float64(record.get("efficient_variance"))
                shared = {"functional": name, "size": _size(task), "efficient_variance": variance}
                for level in checked.levels:
                    values = shortfall.predicted(record, level, interval)
                    note = task.without_theory or values.pop("withheld")
                    keys = {"level": level, "interval": interval, "note": note}
                    predictions.append(cell | shared | keys | values)
            for name, values in () if task.without_theory else numbers(task):
                for quantity in filter(values.__contains__, QUANTITIES):
                    equation, needs = QUANTITIES[quantity]
                    keys = {"functional": name, "equation": equation, "quantity": quantity}
                    conditions.append(
                        cell | keys | {"value": float(values[quantity]), "needs": needs}
                    )
    return Explanation(
        pd.DataFrame(predictions, columns=PREDICTION_COLUMNS),
        pd.DataFrame(conditions, columns=CONDITION_COLUMNS),
    )
