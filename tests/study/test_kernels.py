"""What the compiled kernels ask of a device."""

import re

import jax
import numpy as np
import pytest

import bvmjax
from bvmjax.study.batches import Kernel, replicate_batches
from bvmjax.study.device import Device
from bvmjax.study.plan import plan
from tests.studies import (
    autoregression,
    density,
    histogram,
    muller_norets,
    regression,
    sieve,
    steps,
    white_noise,
)

PRIORS = {
    "gaussian": sieve(size=3000),
    "uniform": sieve("uniform", size=3000, bound=5),
    "laplace": sieve("laplace", size=3000),
    "student": sieve("student", size=3000, nu=3),
    "histogram": histogram(3000, concentration=0.5),
}
OTHERS = {
    "random": ({"kind": "histogram", "rate": 150}, ["analytic", "exact"]),
    "steps": (steps(size=200), ["exact", "nuts"]),
    "random steps": (steps(rate=20), ["exact"]),
    "brownian": ({"kind": "brownian", "grid": 512}, ["independence"]),
    "matern": (
        {"kind": "matern", "nu": 1, "length_scale": 1, "grid": 256},
        ["independence", "hmc", "nuts"],
    ),
}
AUGMENTED = {
    "student_t_regression": ["independence", "nuts"],
    "weibull_regression": ["independence", "latent"],
}
CASES = [(prior, sampler) for prior in PRIORS for sampler in ("analytic", "exact", "nuts")]
CASES += [(prior, sampler) for prior, (_, samplers) in OTHERS.items() for sampler in samplers]
CASES += [(model, sampler) for model, samplers in AUGMENTED.items() for sampler in samplers]
PRIORS |= {name: prior for name, (prior, _) in OTHERS.items()}


def task_for(prior, sampler, interval="equal_tailed"):
    keys = {"sampler": sampler, "interval": interval}
    if prior in AUGMENTED:
        study = regression(prior, methods={"m": muller_norets(augment=True, **keys)})
    else:
        make = white_noise if "sieve" in PRIORS[prior]["kind"] else density
        make = autoregression if "steps" in prior else make
        study = make(methods={"m": {"prior": PRIORS[prior], **keys}})
    (task,) = plan(bvmjax.load_study(study), Device.default()).tasks
    return task


def host_callbacks(function, *arguments):
    """Exporting refuses a callback. Calls that it lets through are returned."""
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments)
    assert exported.platforms == ("cuda",)
    return re.findall(
        r"callback|infeed|outfeed|stablehlo\.send", re.sub(r"#loc.*", "", exported.mlir_module())
    )


@pytest.mark.parametrize(("prior", "sampler"), CASES)
def test_kernels_lower_for_cuda_with_no_host_callback(prior, sampler):
    task = task_for(prior, sampler, "hpd")

    def kernel(key, indices, used):
        return replicate_batches(key, task.cell, task.routes[0], indices, used)

    assert not host_callbacks(kernel, jax.random.key(0), np.zeros((2, 8), np.uint32), 1)


def test_a_host_callback_would_be_noticed():
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|lowering platform"):
        host_callbacks(lambda x: jax.pure_callback(np.sin, x, x), np.zeros(2))


@pytest.mark.parametrize(
    ("prior", "sampler"),
    [
        pytest.param(*case, marks=[] if case[1] in ("analytic", "exact") else [pytest.mark.verify])
        for case in CASES
    ],
)
def test_the_cost_model_bounds_the_memory_that_xla_allots(prior, sampler):
    task = task_for(prior, sampler)
    kernel = Kernel(task.cell, task.routes[0], Device.default(), most=64)
    allotted = kernel.compiled(jax.random.key(0)).memory_analysis().temp_size_in_bytes
    assert allotted <= kernel.batch_size * kernel.cost.bytes
