"""Priors, vectorised over their coefficients or bins."""

from bvmjax.priors.histogram import Histogram
from bvmjax.priors.sieves import GaussianSieve, LaplaceSieve, StudentSieve, UniformSieve

__all__ = ["GaussianSieve", "Histogram", "LaplaceSieve", "StudentSieve", "UniformSieve"]
