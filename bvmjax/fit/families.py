"""The errors of a regression whose scale differs between rows.

The error is y - x'beta, or its like for log y. A row's `tilt` is delta'x~, as in `models.augment`.
"""

import abc
import functools
import math
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import ndimage
from scipy import special as scipy_special

from bvmjax.fit.kernels import Kernel, on_device
from bvmjax.models.errors import LogWeibullErrors, StudentErrors
from bvmjax.numerics import special
from bvmjax.priors.regression import degrees_of_freedom

# The Weibull constant is tabulated in asinh(tilt shape / _TILT_UNIT), and in the log scale.
_TILT_UNIT, _TILT_AXIS, _SCALE_AXIS = 0.02, (-9.0, 9.0, 289), (-8.0, 3.5, 185)
_FINENESS = 8


class AbstractFamily(eqx.Module):
    """`shapes` are the standard normal coordinates of the parameters that all rows share."""

    law: eqx.AbstractClassVar[str]
    shape_names: eqx.AbstractClassVar[tuple[str, ...]]
    logarithmic: eqx.AbstractClassVar[bool]
    """Whether x'beta is the log of the mean. Then the errors have no unit."""

    @abc.abstractmethod
    def log_densities(
        self, errors: Array, log_scales: Array, tilts: Array, shapes: Array
    ) -> tuple[Array, Array, Array]:
        """The base model's, as a part for each row and one that all share, and the log tilts."""

    @staticmethod
    @abc.abstractmethod
    def standard_quantile(levels: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Of the variate that the scale multiplies."""

    @staticmethod
    @abc.abstractmethod
    def errors(standard: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
        """The base model's, from such variates."""

    @staticmethod
    @abc.abstractmethod
    def skewed_errors(levels: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
        """Quantiles of another law, under which x'beta still gives the mean."""

    @staticmethod
    @abc.abstractmethod
    def log_variance(log_scales: np.ndarray) -> np.ndarray:
        """That of the residual whose mean is 0, up to a term that all rows share."""

    @staticmethod
    def shape_values(shapes: np.ndarray) -> np.ndarray:
        """The parameters that `shape_names` names."""
        return shapes


@final
class Student(AbstractFamily):
    """A scale times a t variate. By symmetry, the augmented density needs no constant."""

    law: ClassVar[str] = "Student-t"
    shape_names: ClassVar[tuple[str, ...]] = ("nu",)
    logarithmic: ClassVar[bool] = False

    def log_densities(
        self, errors: Array, log_scales: Array, tilts: Array, shapes: Array
    ) -> tuple[Array, Array, Array]:
        law, inverse = StudentErrors(1.0, degrees_of_freedom(shapes[0])), jnp.exp(-log_scales)
        standard = errors * inverse
        tilted = special.log_tilt(tilts * inverse * law.augmentation_score(standard))
        return law.log_kernel(standard) - log_scales, law.log_normaliser, tilted

    @staticmethod
    def standard_quantile(levels: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return scipy_special.stdtrit(Student.shape_values(shapes)[..., 0], levels)

    @staticmethod
    def errors(standard: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
        return np.exp(log_scales) * standard

    @staticmethod
    def skewed_errors(levels: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
        """Exponential ones less their mean, whose skewness is 2."""
        return np.exp(log_scales) * (-np.log1p(-levels) - 1)

    @staticmethod
    def log_variance(log_scales: np.ndarray) -> np.ndarray:
        return 2 * log_scales

    @staticmethod
    def shape_values(shapes: np.ndarray) -> np.ndarray:
        return degrees_of_freedom(shapes, np.exp)


@Kernel
def _log_masses(log_scales: Array, tilts: Array) -> Array:
    def at(log_scale: Array) -> Array:
        law = LogWeibullErrors(jnp.exp(-log_scale))
        errors, weights = law.rule(_FINENESS)
        scores = law.augmentation_score(errors) / law.shape
        return jnp.log1p(jnp.tanh(jnp.outer(tilts, scores)) @ weights)

    return jax.lax.map(at, log_scales)


@functools.cache
def _spline() -> Array:
    tilts = _TILT_UNIT * np.sinh(np.linspace(*_TILT_AXIS))
    coefficients = ndimage.spline_filter(_log_masses(np.linspace(*_SCALE_AXIS), tilts))
    return on_device(np.lib.stride_tricks.sliding_window_view(coefficients, (4, 4)).reshape(-1, 16))


def _knots(x: Array, axis: tuple[float, float, int]) -> tuple[Array, list[Array]]:
    """The first of the four cubic B-splines that reach x, and their values."""
    low, high, count = axis
    place = jnp.clip((x - low) * ((count - 1) / (high - low)), 1, count - 2.001)
    whole = jax.lax.stop_gradient(jnp.floor(place))
    ends = [(1 - (place - whole)), place - whole]
    inner = [2 / 3 - t**2 + t**3 / 2 for t in ends[::-1]]
    return whole.astype(jnp.int32) - 1, [ends[0] ** 3 / 6, *inner, ends[1] ** 3 / 6]


@final
class Weibull(AbstractFamily):
    """The scale is that of log y, which is 1 / shape.

    The constant depends on nothing but a row's tilt and shape, so one table serves every fit.
    """

    law: ClassVar[str] = "Weibull"
    shape_names: ClassVar[tuple[str, ...]] = ()
    logarithmic: ClassVar[bool] = True
    spline: Array = eqx.field(default_factory=_spline)

    def log_mass(self, log_scales: Array, tilts: Array) -> Array:
        """log E[1 + tanh(tilt s)]."""
        stretched = tilts * jnp.exp(-log_scales) / _TILT_UNIT
        size = jnp.abs(stretched)
        turned = jnp.sign(stretched) * special.log(size + jnp.sqrt(1 + size**2))
        row, of_rows = _knots(log_scales, _SCALE_AXIS)
        column, of_columns = _knots(turned, _TILT_AXIS)
        patches = self.spline.at[row * (_TILT_AXIS[2] - 3) + column].get(mode="promise_in_bounds")
        # Were the lookup part of the loop that follows, that loop would not be vectorised.
        patches = jax.lax.optimization_barrier(jnp.moveaxis(patches, -1, 0))
        terms = [
            of_row * sum(weight * patches[4 * i + j] for j, weight in enumerate(of_columns))
            for i, of_row in enumerate(of_rows)
        ]
        return sum(terms[1:], terms[0])

    def log_densities(
        self, errors: Array, log_scales: Array, tilts: Array, shapes: Array
    ) -> tuple[Array, Array, Array]:
        law = LogWeibullErrors(jnp.exp(-log_scales))
        tilted = special.log_tilt(tilts * law.augmentation_score(errors))
        base = law.log_kernel(errors) - log_scales
        return base, jnp.zeros(()), tilted - self.log_mass(log_scales, tilts)

    @staticmethod
    def standard_quantile(levels: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-levels))

    @staticmethod
    def errors(standard: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
        return np.exp(log_scales) * standard - scipy_special.gammaln(1 + np.exp(log_scales))

    @staticmethod
    def skewed_errors(levels: np.ndarray, log_scales: np.ndarray) -> np.ndarray:
        """Those of a log-normal response with the same variance, which is more skewed."""
        variances = np.logaddexp(0, Weibull.log_variance(log_scales))
        return np.sqrt(variances) * scipy_special.ndtri(levels) - variances / 2

    @staticmethod
    def log_variance(log_scales: np.ndarray) -> np.ndarray:
        first, second = (scipy_special.gammaln(1 + k * np.exp(log_scales)) for k in (1, 2))
        excess = np.maximum(second - 2 * first, math.ulp(1.0))
        return excess + np.log(-np.expm1(-excess))


FAMILIES: dict[str, type[Student | Weibull]] = {"student_t": Student, "weibull": Weibull}
