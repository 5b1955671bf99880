"""What models, truths, priors and functionals must offer to one another."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core.geometry import AbstractGeometry, at_resolution, coordinates, simulated_geometry
from bvmjax.core.parameters import AbstractParameter, Real, Scalar
from bvmjax.core.statistics import AbstractStatistic


class AbstractFunctional[Parameter: AbstractParameter](eqx.Module):
    """A differentiable map psi from a parameter to a number."""

    @abc.abstractmethod
    def __call__(self, parameter: Parameter) -> Scalar:
        """psi(parameter)."""

    @property
    def needs_draws(self) -> bool:
        """Whether it is known to have no cumulants under any posterior."""
        return False

    def over_draws(self, parameters: Parameter) -> Float[Array, " draws"]:
        """psi of each of the parameters that are stacked on the last axis."""
        return jax.vmap(lambda parameter: self(parameter), -1)(parameters)

    def with_noise(self, key: PRNGKeyArray, parameters: Parameter) -> Float[Array, " draws"]:
        """The same, with a key for a functional that adds noise of its own to each draw."""
        return self.over_draws(parameters)

    def restrict(self, template: Parameter) -> "AbstractFunctional":
        """The same map on parameters shaped like `template`, in a form that shows its structure."""
        return self


class AbstractExperiment[Data](eqx.Module):
    """The law of one data set, at a given truth and n."""

    @abc.abstractmethod
    def simulate(self, key: PRNGKeyArray) -> Data:
        """One data set."""


class AbstractModel[Parameter: AbstractParameter, Data, Statistic: AbstractStatistic](eqx.Module):
    """A likelihood, with the reduction of data to what it depends on."""

    @abc.abstractmethod
    def experiment(self, parameter: Parameter, n: Real, sizes: Sequence[int]) -> AbstractExperiment:
        """The law at `parameter` of data sets that can be reduced to each of `sizes`."""

    @abc.abstractmethod
    def reduce(self, data: Data, *sizes: int) -> Statistic:
        """The statistic that is sufficient for parameters with this many coefficients or bins.

        For several sizes, their statistics stand end to end.
        """

    @abc.abstractmethod
    def log_likelihood(self, parameter: Parameter, statistic: Statistic) -> Scalar:
        """The log-likelihood less its maximum, so that terms of order n never meet."""

    def geometry(self, parameter: Any, n: Any, size: int | None = None) -> AbstractGeometry:
        """The LAN expansion around `parameter`, on `size` coefficients or bins.

        Unless a model knows its information, it is the mean curvature over simulated data sets.
        """
        centre = at_resolution(parameter, size)
        return simulated_geometry(self, centre, n, size or coordinates(centre).size)


class AbstractTruth(eqx.Module):
    """Generates data. The theory needs eta_0 too, at its own resolution, as `parameter`."""

    @abc.abstractmethod
    def experiment(self, n: int, sizes: Sequence[int]) -> AbstractExperiment:
        """The law of data sets that can be reduced to each of `sizes`."""

    @abc.abstractmethod
    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        """psi(eta_0), and an estimate of its numerical error."""


class AbstractPosterior[Parameter: AbstractParameter](eqx.Module):
    """A posterior that is known in closed form."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, draws: int) -> Parameter:
        """Independent draws, stacked on a new last axis, along which a CPU vectorises best."""

    @abc.abstractmethod
    def cumulants(self, functional: AbstractFunctional) -> tuple[list[Array], Real]:
        """The first six cumulants of a restricted functional, NaN where they are not known.

        With them comes the error in the CDF that they may cause, 0 where they are exact.
        """

    def moments(self) -> tuple[Array, Array] | None:
        """The means and variances of eta's coordinates, if they are known to be independent.

        Those of log f need only be so up to a common term.
        """
        return None


class AbstractPrior[Parameter: AbstractParameter](eqx.Module):
    """A law of the parameter."""

    @property
    @abc.abstractmethod
    def sizes(self) -> tuple[int, ...]:
        """The numbers of coefficients or bins that the parameter can have, in increasing order."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray) -> Parameter:
        """One draw."""


class AbstractFixedPrior[Parameter: AbstractParameter](AbstractPrior[Parameter]):
    """A prior on `size` coefficients or bins, K_n, in `dimension` unconstrained coordinates."""

    # Either may be a field or a property, which only Equinox can express.
    if TYPE_CHECKING:

        @property
        def size(self) -> int: ...

        @property
        def dimension(self) -> int: ...

    else:
        size: eqx.AbstractVar[int]
        dimension: eqx.AbstractVar[int]

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.size,)

    @abc.abstractmethod
    def log_density(self, position: Float[Array, " dimension"]) -> Scalar:
        """The log-density of the coordinates, up to a constant."""

    @abc.abstractmethod
    def decode(self, position: Float[Array, " dimension"]) -> Parameter:
        """The parameter at these coordinates."""


class AbstractConjugatePrior[Parameter: AbstractParameter, Statistic: AbstractStatistic](
    AbstractFixedPrior[Parameter]
):
    """A prior whose posterior is known in closed form."""

    quadrature_nodes: eqx.AbstractClassVar[int]
    """About how many nodes the posterior's cumulants take for each coefficient or bin."""

    @abc.abstractmethod
    def update(self, statistic: Statistic) -> AbstractPosterior[Parameter]:
        """The posterior."""
