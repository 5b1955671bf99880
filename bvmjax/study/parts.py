"""A study's model, truth and functionals as objects, whether they are ours or the user's."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax import core, models, truths
from bvmjax.core.forms import as_functional
from bvmjax.core.geometry import FUNCTIONS, at_resolution
from bvmjax.models.regressions import AbstractLinearIndex
from bvmjax.samplers.interface import parameter_shape
from bvmjax.study.errors import StudyError, located
from bvmjax.study.kinds import Kind, Python
from bvmjax.study.resolutions import Resolutions, extrapolate
from bvmjax.study.spec import Study
from bvmjax.study.user_code import UserCode, blamed
from bvmjax.truths.regressions import AbstractParametricTruth

_LONGEST_MIXING = 1e8
_PARAMETERS = {
    models.WhiteNoise: core.AbstractSequence,
    models.Density: core.AbstractDensity,
    models.Autoregression: core.AbstractMap,
}


def _in_float64(tree: Any) -> Any:
    """An object that was made outside `jax.enable_x64` has float32 arrays."""
    return jax.tree.map(lambda x: jnp.asarray(x, float) if eqx.is_inexact_array(x) else x, tree)


def _takes(function: Callable, /, **keys: Any) -> bool:
    try:
        inspect.signature(function).bind(**keys)
    except TypeError:
        return False
    return True


def adopt(code: UserCode, entry: Python, kind: Any = object, **offered: Any) -> Any:
    """The user's object. A class or function is called with the entry's keys.

    It also gets those of `offered` that it names.
    """
    found = code.load(entry.target)
    if callable(found) and not isinstance(found, eqx.Module):
        with blamed(f"cannot make {entry.target}"):
            named = offered.keys() & inspect.signature(found).parameters.keys()
            found = found(**{name: offered[name] for name in named} | entry.arguments)
    elif entry.arguments:
        raise StudyError(f"{entry.target} is already made; remove {', '.join(entry.arguments)}")
    if not isinstance(found, kind):
        raise StudyError(
            f"{entry.target} gives a {type(found).__name__}; it must be a core.{kind.__name__}"
        )
    return _in_float64(found)


@eqx.filter_jit
def _true_value(truth: core.AbstractTruth, functional: core.AbstractFunctional) -> Array:
    value, error = truth.true_value(functional)
    if jnp.shape(value) != ():
        raise TypeError(f"it must give one number, but gives the shape {jnp.shape(value)}")
    return jnp.array([value, error], float)


@eqx.filter_jit
def _value(functional: core.AbstractFunctional, parameter: Any) -> Array:
    return functional(parameter)


def _check_true_value(value: float, error: float, n: int) -> None:
    if math.isinf(value):
        raise StudyError(
            "the true value is infinite for this truth; change the truth or the functional"
        )
    if math.isnan(value):
        raise StudyError("the true value is not a number; change the truth or the functional")
    if not error <= 1e-4 * max(1, abs(value)) / math.sqrt(n):
        raise StudyError(
            "the true value is infinite for this truth, or too near it or too rough to be computed"
            f" as precisely as n = {n} needs; change the truth or the functional"
        )


class Parts:
    """Making them checks the true values."""

    def __init__(self, study: Study) -> None:
        self.code = UserCode()
        with located("model"):
            self.model = self._model(study.model)
        if study.calibrate and self.model == models.Autoregression():
            # A stationary start would tell of f, and the likelihood is given the start.
            self.model = models.Autoregression(start=0.0)
        with located("truth"):
            self.truth = self._truth(study.truth)
        self.resolutions = Resolutions(getattr(self.truth, "parameter", None))
        if self.resolutions.mixing_time > _LONGEST_MIXING:
            raise StudyError(
                "truth: its chain stays in one region for more than 1e8 steps, so its stationary"
                " law cannot be computed; make the map smaller"
            )
        self.functionals, values = [], []
        for name, entry in study.functionals.items():
            with located(f"functionals.{name}"):
                self.functionals.append(functional := self._functional(entry))
                is_ours = not study.has_user_objects
                with blamed(
                    "cannot be evaluated at the truth", ValueError if is_ours else StudyError
                ):
                    value, error = self._true_value(functional)
                _check_true_value(value, error, max(study.n))
            values.append(value)
        self.true_values = np.array(values)

    @property
    def general_model(self) -> bool:
        """Whether the model is none of the three that reduce to conjugate statistics."""
        return type(self.model) not in _PARAMETERS

    def as_parameter_of(self, prior: core.AbstractFixedPrior) -> Any:
        """The truth as one of the prior's parameters, or None if it is shaped otherwise."""
        centre = at_resolution(self.resolutions.parameter, prior.size)
        same = jax.tree.map(jnp.shape, centre) == jax.tree.map(jnp.shape, parameter_shape(prior))
        return jax.tree.map(jnp.asarray, centre) if same else None

    def _model(self, entry: Kind) -> core.AbstractModel:
        if isinstance(entry, Python):
            return adopt(self.code, entry, core.AbstractModel)
        return entry.build()

    def _truth(self, entry: Kind) -> core.AbstractTruth:
        if not isinstance(entry, Python):
            found = entry.build()
            as_it_is = isinstance(found, AbstractParametricTruth) or (
                isinstance(found, truths.PowerSequence) and self.model == models.WhiteNoise()
            )
            return found if as_it_is else truths.InModel(self.model, found.parameter)
        found = self.code.load(entry.target)
        if inspect.isfunction(found) and not _takes(found, **entry.arguments):
            is_map = isinstance(self.model, models.Autoregression)
            what = "a bounded map" if is_map else "a density on [0, 1]"
            with blamed(f"{entry.target} needs an argument, so it must be {what}"):
                function = functools.partial(found, **entry.arguments)
                found = truths.BoundedMap(function) if is_map else truths.SmoothDensity(function)
        else:
            found = adopt(self.code, entry)
        if isinstance(found, core.AbstractTruth) and not isinstance(found, FUNCTIONS):
            return found
        other = core.RegressionParameter if isinstance(self.model, AbstractLinearIndex) else object
        if not isinstance(found, kind := _PARAMETERS.get(type(self.model), other)):
            raise StudyError(
                f"{entry.target} gives a {type(found).__name__}; for this model it must be a"
                f" core.{kind.__name__} or a core.AbstractTruth"
            )
        if isinstance(found, core.StepDensity) and not (
            found.weights.min() >= 0 and abs(found.weights.sum() - 1) < 1e-6
        ):
            raise StudyError("the weights of a StepDensity must be probabilities that add up to 1")
        if isinstance(found, core.StepDensity):
            found = core.StepDensity(found.weights / found.weights.sum())
        if isinstance(found, core.StepMap) and not jnp.abs(found.heights).max() <= found.bound:
            raise StudyError("the heights of a StepMap must lie within its bound")
        return truths.InModel(self.model, found)

    def _functional(self, entry: Kind) -> core.AbstractFunctional:
        # A new partial is traced anew, whatever the function has read from its module since.
        if isinstance(entry, Python):
            found = self.code.function(entry.target)
            if inspect.isclass(found) or isinstance(found, eqx.Module):
                return as_functional(adopt(self.code, entry))
            return core.Function(functools.partial(found, **entry.arguments))
        parameters = entry.parameters
        if "integrand" in parameters:
            with located("integrand"):
                function = self.code.function(parameters["integrand"])
            parameters["integrand"] = functools.partial(function)
        if "weight" in parameters:
            parameters["truth"] = self.resolutions.parameter
        return entry.builder()(**parameters)

    def _true_value(self, functional: core.AbstractFunctional) -> tuple[float, float]:
        try:
            value, error = np.asarray(_true_value(self.truth, functional))
        except AttributeError as error:
            # It reads coefficients or weights, which the truth has only at some resolution.
            if error.name not in ("values", "weights", "size") or not self.resolutions.infinite:
                raise
            ladder = self.resolutions.ladder(padded=False)
            return extrapolate([float(_value(functional, each)) for each in ladder])
        return value, error
