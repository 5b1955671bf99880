"""Random variates, quadrature and distributions, with no knowledge of any model."""

from bvmjax.numerics.counts import binomial, multinomial
from bvmjax.numerics.distributions import TruncatedNormal
from bvmjax.numerics.gamma import dirichlet
from bvmjax.numerics.variates import standard_normal

__all__ = ["TruncatedNormal", "binomial", "dirichlet", "multinomial", "standard_normal"]
