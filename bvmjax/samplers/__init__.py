"""Routes from a model, a prior and data to the posterior of functionals."""

from bvmjax.samplers.analytic import Analytic
from bvmjax.samplers.calibration import calibrate
from bvmjax.samplers.chains import AbstractChain
from bvmjax.samplers.exact import Exact
from bvmjax.samplers.hamiltonian import Hmc, Nuts
from bvmjax.samplers.independence import AdaptiveIndependence, Independence
from bvmjax.samplers.interface import AbstractSampler, Cost, Inference, Sample, restrict
from bvmjax.samplers.laplace import Factorising
from bvmjax.samplers.latent import Latent
from bvmjax.samplers.specification import Specification, check_specification
from bvmjax.samplers.tempering import rescale, temper

__all__ = [
    "AbstractChain",
    "AbstractSampler",
    "AdaptiveIndependence",
    "Analytic",
    "Cost",
    "Exact",
    "Factorising",
    "Hmc",
    "Independence",
    "Inference",
    "Latent",
    "Nuts",
    "Sample",
    "Specification",
    "calibrate",
    "check_specification",
    "rescale",
    "restrict",
    "temper",
]
