"""The parameters of Müller and Norets' models."""

from typing import Any, final

import equinox as eqx
from jaxtyping import Array, Float

from bvmjax.core.parameters import AbstractParameter, Real


@final
class RegressionParameter(AbstractParameter):
    """beta, and the parameters of the errors' law by name, such as "sigma" and "nu"."""

    coefficients: Float[Array, " size"]
    nuisance: dict[str, Real] = eqx.field(default_factory=dict)


@final
class AugmentedParameter(AbstractParameter):
    """theta, of the model that was augmented, and delta. At delta = 0 the two models agree."""

    base: Any
    delta: Float[Array, " rank"]
