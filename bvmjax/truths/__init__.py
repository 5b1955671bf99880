"""What generates the data."""

from bvmjax.truths.densities import LinearDensity, SineDensity, SmoothDensity
from bvmjax.truths.in_model import InModel
from bvmjax.truths.maps import BoundedMap, SineMap, TanhMap
from bvmjax.truths.regressions import SkewTLocation, SkewTRegression, WeibullRegression
from bvmjax.truths.rough import RoughDensity
from bvmjax.truths.sequences import PowerSequence

__all__ = [
    "BoundedMap",
    "InModel",
    "LinearDensity",
    "PowerSequence",
    "RoughDensity",
    "SineDensity",
    "SineMap",
    "SkewTLocation",
    "SkewTRegression",
    "SmoothDensity",
    "TanhMap",
    "WeibullRegression",
]
