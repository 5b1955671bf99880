"""What generates the data."""

from bvmjax.truths.densities import LinearDensity, SineDensity
from bvmjax.truths.rough import RoughDensity
from bvmjax.truths.sequences import PowerSequence

__all__ = ["LinearDensity", "PowerSequence", "RoughDensity", "SineDensity"]
