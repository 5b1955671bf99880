"""Priors, vectorised over their coefficients or bins."""

from bvmjax.priors.gaussian_process import (
    AbstractGaussianProcess,
    Brownian,
    GaussianProcess,
    Matern,
    RiemannLiouville,
    SquaredExponential,
)
from bvmjax.priors.histogram import Histogram, Histograms
from bvmjax.priors.random_size import AbstractFamily, Poisson, RandomSize, SizeWeights
from bvmjax.priors.regression import MullerNorets, WithDelta
from bvmjax.priors.sieves import GaussianSieve, LaplaceSieve, StudentSieve, UniformSieve
from bvmjax.priors.steps import GeneralSteps, StepFamily, Steps

__all__ = [
    "AbstractFamily",
    "AbstractGaussianProcess",
    "Brownian",
    "GaussianProcess",
    "GaussianSieve",
    "GeneralSteps",
    "Histogram",
    "Histograms",
    "LaplaceSieve",
    "Matern",
    "MullerNorets",
    "Poisson",
    "RandomSize",
    "RiemannLiouville",
    "SizeWeights",
    "SquaredExponential",
    "StepFamily",
    "Steps",
    "StudentSieve",
    "UniformSieve",
    "WithDelta",
]
