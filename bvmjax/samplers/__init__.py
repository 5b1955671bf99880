"""Routes from a model, a prior and data to the posterior of functionals."""

from bvmjax.samplers.analytic import Analytic
from bvmjax.samplers.calibration import calibrate
from bvmjax.samplers.chains import AbstractChain
from bvmjax.samplers.exact import Exact
from bvmjax.samplers.hamiltonian import Hmc, Nuts
from bvmjax.samplers.independence import Independence
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, Sample, restrict
from bvmjax.samplers.laplace import Factorising

__all__ = [
    "AbstractChain",
    "AbstractSampler",
    "Analytic",
    "Cost",
    "Exact",
    "Factorising",
    "Hmc",
    "Independence",
    "Inference",
    "Nuts",
    "Sample",
    "calibrate",
    "restrict",
]
