"""Maps from a parameter to a number."""

from bvmjax.core import Function, Integral
from bvmjax.functionals.densities import Cdf, HaarSeries, Moment, NegativeEntropy, Power, SquareRoot
from bvmjax.functionals.maps import WeightedNorm
from bvmjax.functionals.sequences import Coefficient, LinearSequence, SquaredNorm, recentring_shift

__all__ = [
    "Cdf",
    "Coefficient",
    "Function",
    "HaarSeries",
    "Integral",
    "LinearSequence",
    "Moment",
    "NegativeEntropy",
    "Power",
    "SquareRoot",
    "SquaredNorm",
    "WeightedNorm",
    "recentring_shift",
]
