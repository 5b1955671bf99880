"""A regression's baseline and augmented fits, as a NumPyro user would write them.

It prints the coefficients' summary, and makes no Bayes factor, guard, file or figure.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as laws


def model(x: np.ndarray, y: np.ndarray, augmented: bool) -> None:
    size = x.shape[1]
    beta = numpyro.sample("beta", laws.Normal(jnp.zeros(size), 10))
    growth = numpyro.sample("growth", laws.Normal(0, np.r_[5, np.full(size - 1, size**-0.5)]))
    nu = 2 + numpyro.sample("excess", laws.LogNormal(np.log(2), 1))
    log_scales = x @ growth
    errors = (y - x @ beta) * jnp.exp(-log_scales)
    numpyro.factor("base", laws.StudentT(nu).log_prob(errors) - log_scales)
    if augmented:
        delta = numpyro.sample("delta", laws.Normal(jnp.zeros(size), 0.4))
        score = errors * ((nu + 1) / (nu + errors**2) - (nu - 2) / nu) * jnp.exp(-log_scales)
        numpyro.factor("tilt", jax.nn.log_sigmoid(2 * (x @ delta) * score))


def main() -> None:
    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    table = pd.read_csv(sys.argv[1])
    y, x = table.pop("y").to_numpy(), np.c_[np.ones(len(table)), table]
    for augmented in (False, True):
        kernel = numpyro.infer.NUTS(model, dense_mass=x.shape[1] < 10)
        options = {"num_warmup": 300, "num_samples": 1000, "num_chains": 4, "progress_bar": False}
        chains = numpyro.infer.MCMC(kernel, **options)
        chains.run(jax.random.key(0), x, y, augmented)
        print(numpyro.diagnostics.summary(chains.get_samples(group_by_chain=True))["beta"])


if __name__ == "__main__":
    main()
