"""Models with an efficient score or an influence function, as users would write them."""

import math

import jax
import jax.numpy as jnp
from jax.scipy import stats

from bvmjax import core, models


def values(*numbers):
    return core.Coefficients(jnp.array(numbers))


def log_normal(y, log_mean, sd):
    return stats.norm.logpdf(jnp.log(y), log_mean - sd**2 / 2, sd) - jnp.log(y)


class BareLogNormal(models.AbstractIndependent):
    """Its parameter holds the log of the mean, and the log of the sd of log y."""

    def draw(self, key, parameter):
        log_mean, sd = parameter.values[0], jnp.exp(parameter.values[1])
        return jnp.exp(log_mean - sd**2 / 2 + sd * jax.random.normal(key))

    def log_density(self, parameter, y):
        return log_normal(y, parameter.values[0], jnp.exp(parameter.values[1]))

    def influence(self, parameter, y):
        return y / jnp.exp(parameter.values[0]) - 1


class LogNormal(BareLogNormal):
    support = (0, math.inf)


class ScoredLogNormal(LogNormal):
    def efficient_score(self, parameter, y):
        return self.influence(parameter, y) / jnp.expm1(jnp.exp(2 * parameter.values[1]))


class LogNormalPair(models.AbstractIndependent):
    """Two correlated log-normal responses, and the logs of their means."""

    def draw(self, key, parameter):
        first, second = jax.random.normal(key, (2,))
        return jnp.exp(
            parameter.values - 0.32 + 0.8 * jnp.stack([first, 0.6 * first + 0.8 * second])
        )

    def log_density(self, parameter, y):
        first, second = (jnp.log(y) - parameter.values + 0.32) / 0.8
        return -(first**2 + ((second - 0.6 * first) / 0.8) ** 2) / 2

    def efficient_score(self, parameter, y):
        own, shared = math.expm1(0.64), math.expm1(0.6 * 0.64)
        precision = jnp.array([[own, -shared], [-shared, own]]) / (own**2 - shared**2)
        return precision @ (y / jnp.exp(parameter.values) - 1)


class NormalAndLogistic(models.AbstractIndependent):
    """The means of two independent responses. The first needs no augmenting."""

    def draw(self, key, parameter):
        first, second = jax.random.split(key)
        return parameter.values + jnp.stack([jax.random.normal(first), jax.random.logistic(second)])

    def log_density(self, parameter, y):
        errors = y - parameter.values
        return stats.norm.logpdf(errors[0]) + stats.logistic.logpdf(errors[1])

    def efficient_score(self, parameter, y):
        return (y - parameter.values) / jnp.array([1, math.pi**2 / 3])


class PoissonMixture(models.AbstractIndependent):
    """Counts, and the log of their mean."""

    def means(self, parameter):
        return jnp.exp(parameter.values[0]) * jnp.array([0.3, 1.7])

    def draw(self, key, parameter):
        first, second = jax.random.split(key)
        return jax.random.poisson(first, jax.random.choice(second, self.means(parameter)))

    def log_density(self, parameter, y):
        return jax.nn.logsumexp(stats.poisson.logpmf(y.astype(float), self.means(parameter)), b=0.5)

    def efficient_score(self, parameter, y):
        mean = jnp.exp(parameter.values[0])
        return (y.astype(float) - mean) / (1 + 0.49 * mean)


class NormalRegression(models.AbstractRegression):
    """Its score is the efficient one, so there is nothing to augment."""

    def regressors(self, key, parameter):
        return jnp.array([1.0, jax.random.normal(key)])

    def respond(self, key, parameter, x):
        return x @ parameter.values + jax.random.normal(key)

    def log_density(self, parameter, observation):
        return stats.norm.logpdf(observation[1], observation[0] @ parameter.values)

    def influence(self, parameter, observation):
        return observation[0] * (observation[1] - observation[0] @ parameter.values)


class PlainWeibull(models.AbstractRegression):
    """The shipped Weibull regression, with none of its shortcuts."""

    support = (0, math.inf)

    def regressors(self, key, parameter):
        return models.WeibullRegression().regressors(key, parameter)

    def respond(self, key, parameter, x):
        return models.WeibullRegression().respond(key, parameter, x)

    def log_density(self, parameter, observation):
        (x, y), shape = observation, parameter.nuisance["shape"]
        ratio = y / jnp.exp(x @ parameter.coefficients) * jax.scipy.special.gamma(1 + 1 / shape)
        return jnp.log(shape / y) + shape * jnp.log(ratio) - ratio**shape

    def influence(self, parameter, observation):
        x, y = observation
        return x * (y * jnp.exp(-x @ parameter.coefficients) - 1)
