"""Likelihoods with their LAN geometries, and the laws of the data sets that they apply to."""

from bvmjax.models.autoregression import Autoregression, Chain, ChainExperiment, Series
from bvmjax.models.density import BinnedSample, Density, DensityGeometry, MultinomialExperiment
from bvmjax.models.independent import AbstractIndependent
from bvmjax.models.white_noise import WhiteNoise, WhiteNoiseExperiment

__all__ = [
    "AbstractIndependent",
    "Autoregression",
    "BinnedSample",
    "Chain",
    "ChainExperiment",
    "Density",
    "DensityGeometry",
    "MultinomialExperiment",
    "Series",
    "WhiteNoise",
    "WhiteNoiseExperiment",
]
