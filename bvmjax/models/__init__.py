"""Likelihoods with their LAN geometries, and the laws of the data sets that they apply to."""

from bvmjax.models.density import BinnedSample, Density, DensityGeometry, MultinomialExperiment
from bvmjax.models.independent import AbstractIndependent
from bvmjax.models.white_noise import WhiteNoise, WhiteNoiseExperiment, WhiteNoiseGeometry

__all__ = [
    "AbstractIndependent",
    "BinnedSample",
    "Density",
    "DensityGeometry",
    "MultinomialExperiment",
    "WhiteNoise",
    "WhiteNoiseExperiment",
    "WhiteNoiseGeometry",
]
