"""A density's fit on [-4, 4], as a NumPyro user would write it: a cosine series for log f.

It prints the summary of two functionals, and makes no file or figure.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as laws

CELLS, TERMS = 200, 40


def model(counts: np.ndarray) -> None:
    shares, orders = (np.arange(CELLS) + 0.5) / CELLS, np.arange(1, TERMS + 1)
    amplitude = numpyro.sample("amplitude", laws.LogNormal(2, 1))
    coefficients = numpyro.sample("coefficients", laws.Normal(0, amplitude / orders**2))
    logs = jax.nn.log_softmax(np.cos(np.pi * np.outer(shares, orders)) @ coefficients)
    numpyro.factor("counts", counts @ logs)
    numpyro.deterministic("mean", jnp.exp(logs) @ (8 * shares - 4))
    numpyro.deterministic("entropy", -jnp.exp(logs) @ logs + np.log(8 / CELLS))


def main() -> None:
    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    counts, _ = np.histogram(pd.read_csv(sys.argv[1])["y"], CELLS, (-4, 4))
    options = {"num_warmup": 300, "num_samples": 1000, "num_chains": 4, "progress_bar": False}
    chains = numpyro.infer.MCMC(numpyro.infer.NUTS(model), **options)
    chains.run(jax.random.key(0), counts)
    summary = numpyro.diagnostics.summary(chains.get_samples(group_by_chain=True))
    print(summary["mean"], summary["entropy"])


if __name__ == "__main__":
    main()
