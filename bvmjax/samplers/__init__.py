"""Routes from a model, a prior and data to the posterior of functionals."""

from bvmjax.samplers.analytic import Analytic
from bvmjax.samplers.exact import Exact
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, restrict
from bvmjax.samplers.nuts import Nuts

__all__ = ["AbstractSampler", "Analytic", "Cost", "Exact", "Inference", "Nuts", "restrict"]
