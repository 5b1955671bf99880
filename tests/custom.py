"""Models that bvmjax knows nothing about."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bvmjax import core, models


class Miscounting(core.AbstractModel):
    """A built-in model that counts each observation `times` times. At 1 it is only opaque."""

    model: core.AbstractModel
    times: float = 1.0

    def experiment(self, parameter, n, sizes):
        return self.model.experiment(parameter, n, sizes)

    def reduce(self, data, *sizes):
        return jax.tree.map(lambda x: self.times * x, self.model.reduce(data, *sizes))

    def log_likelihood(self, parameter, statistic):
        return self.model.log_likelihood(parameter, statistic)


OPAQUE_DENSITY = Miscounting(models.Density())


class Responses(core.AbstractStatistic):
    counts: jax.Array


class PoissonExperiment(core.AbstractExperiment):
    means: jax.Array

    def simulate(self, key):
        return Responses(jax.random.poisson(key, self.means).astype(float))


class PoissonRegression(core.AbstractModel):
    """Counts with the log-means f_1 + f_2 x, whose likelihood is raised to a `power`."""

    x: jax.Array
    power: float = 1.0

    def _log_means(self, parameter):
        return parameter.values[0] + parameter.values[1] * self.x

    def experiment(self, parameter, n, sizes):
        return PoissonExperiment(jnp.exp(self._log_means(parameter)))

    def reduce(self, data, *sizes):
        return data

    def log_likelihood(self, parameter, statistic):
        log_means = self._log_means(parameter)
        return self.power * jnp.sum(statistic.counts * log_means - jnp.exp(log_means))


class Given(core.AbstractModel):
    """A log-likelihood of the coefficients that needs no data."""

    function: object = eqx.field(static=True)

    def experiment(self, parameter, n, sizes):
        raise NotImplementedError

    def reduce(self, data, *sizes):
        return data

    def log_likelihood(self, parameter, statistic):
        return self.function(parameter.values)


class Weibull(models.AbstractIndependent):
    """The parameter holds the log scale and the log shape."""

    def draw(self, key, parameter):
        return jax.random.weibull_min(key, *jnp.exp(parameter.values))

    def log_density(self, parameter, time):
        log_scale, log_shape = parameter.values
        power = jnp.exp(log_shape) * (jnp.log(time) - log_scale)
        return log_shape - jnp.log(time) + power - jnp.exp(power)


def weibull_information(shape):
    cross = -shape * (1 - np.euler_gamma)
    return np.array([[shape**2, cross], [cross, (1 - np.euler_gamma) ** 2 + np.pi**2 / 6]])


class Blurred(core.AbstractModel):
    """White noise in which coefficient k is damped by k^-decay."""

    decay: float = 0.5

    def _damped(self, parameter, size):
        return core.Coefficients(parameter.head(size) * core.PowerLaw(self.decay).head(size))

    def experiment(self, parameter, n, sizes):
        return models.WhiteNoise().experiment(self._damped(parameter, max(sizes)), n, sizes)

    def reduce(self, data, *sizes):
        return models.WhiteNoise().reduce(data, *sizes)

    def log_likelihood(self, parameter, statistic):
        damped = self._damped(parameter, statistic.shift.size)
        return models.WhiteNoise().log_likelihood(damped, statistic)
