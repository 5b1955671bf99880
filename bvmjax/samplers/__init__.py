"""Routes from a model, a prior and data to the posterior of functionals."""

from bvmjax.samplers.analytic import Analytic
from bvmjax.samplers.calibration import calibrate
from bvmjax.samplers.chains import AbstractChain
from bvmjax.samplers.exact import Exact
from bvmjax.samplers.hamiltonian import Hmc, Nuts
from bvmjax.samplers.independence import Independence
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, Sample, restrict

__all__ = [
    "AbstractChain",
    "AbstractSampler",
    "Analytic",
    "Cost",
    "Exact",
    "Hmc",
    "Independence",
    "Inference",
    "Nuts",
    "Sample",
    "calibrate",
    "restrict",
]
