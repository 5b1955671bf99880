"""Likelihoods, and the laws of the data sets that they apply to."""

from bvmjax.models.density import BinnedSample, Density, MultinomialExperiment
from bvmjax.models.white_noise import WhiteNoise, WhiteNoiseExperiment

__all__ = ["BinnedSample", "Density", "MultinomialExperiment", "WhiteNoise", "WhiteNoiseExperiment"]
