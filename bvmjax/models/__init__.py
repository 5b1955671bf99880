"""Likelihoods with their LAN geometries, and the laws of the data sets that they apply to."""

from bvmjax.models.augmented import Augmented
from bvmjax.models.augmenting import augment
from bvmjax.models.autoregression import Autoregression, Chain, ChainExperiment, Series
from bvmjax.models.density import BinnedSample, Density, DensityGeometry, MultinomialExperiment
from bvmjax.models.independent import AbstractIndependent, AbstractRegression
from bvmjax.models.regressions import StudentTLocation, StudentTRegression, WeibullRegression
from bvmjax.models.white_noise import WhiteNoise, WhiteNoiseExperiment

__all__ = [
    "AbstractIndependent",
    "AbstractRegression",
    "Augmented",
    "Autoregression",
    "BinnedSample",
    "Chain",
    "ChainExperiment",
    "Density",
    "DensityGeometry",
    "MultinomialExperiment",
    "Series",
    "StudentTLocation",
    "StudentTRegression",
    "WeibullRegression",
    "WhiteNoise",
    "WhiteNoiseExperiment",
    "augment",
]
