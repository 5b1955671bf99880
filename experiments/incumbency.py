"""Müller and Norets' incumbency example: its predictive probabilities and posterior figure."""

import argparse
import time
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from bvmjax import core, models, priors, samplers
from bvmjax.report.formats import aligned, plain_console, with_error
from experiments import elections, figures, paper

SLOPES = {
    "lagy": "Previous Democratic share",
    "prvwinpty": "Previous winner",
    "deminc": "Democratic incumbent",
    "repinc": "Republican incumbent",
}
PREVIOUS_SHARES = (31, 33, 35, 37, 39)
# In percent. The Gaussian row is from the slides, and the others from the paper.
PUBLISHED = {
    "baseline": (0.7, 1.0, 1.3, 1.9, 2.6),
    "augmented": (1.2, 1.6, 2.0, 2.5, 3.3),
    "Gaussian": (0.3, 0.5, 0.9, 1.5, 2.5),
}
DRAWS = 2000
BASE = models.StudentTRegression(interest=range(len(SLOPES)))


class Design(NamedTuple):
    """The regressors and responses, and the regressors of the races to predict."""

    x: np.ndarray
    y: np.ndarray
    new: np.ndarray

    @property
    def data(self) -> core.Observations:
        return core.Observations((jnp.asarray(self.x), jnp.asarray(self.y)))


def design(races: pd.DataFrame, residualised: bool) -> Design:
    """The paper's augmented model has residualised slopes, which its prior is then about."""
    slopes, years = races[list(SLOPES)].to_numpy(), pd.get_dummies(races["year"]).to_numpy(float)
    new = np.array([[share, -1, 0, 1, *np.eye(years.shape[1])[0]] for share in PREVIOUS_SHARES])
    x = np.hstack([slopes, years])
    if residualised:
        fit = np.linalg.lstsq(years, slopes)[0]
        for rows in x, new:
            rows[:, : len(SLOPES)] -= rows[:, len(SLOPES) :] @ fit
    return Design(x, races["y"].to_numpy(), new)


class Fit(NamedTuple):
    """Draws of the parameter, and of each new race's chance of a Democratic win in percent."""

    sample: samplers.Sample
    chances: np.ndarray
    seconds: float


def _models(rows: Design, augmented: bool) -> tuple[Any, Any]:
    prior = priors.MullerNorets(rows.x.shape[1], BASE.nuisance)
    if not augmented:
        return BASE, prior
    near = prior.decode(jnp.zeros(prior.dimension))
    return models.augment(BASE, near, rows.data), priors.WithDelta(prior, [0.2] * len(SLOPES))


def fit(rows: Design, augmented: bool) -> Fit:
    """The time is that of the fit, with its compilation."""
    with jax.enable_x64(True):
        start = time.perf_counter()
        model, prior = _models(rows, augmented)
        sampler = jax.jit(
            lambda key, data: samplers.Hmc(DRAWS, thinning=2).sample(key, model, prior, data)
        )
        sample = jax.block_until_ready(sampler(jax.random.key(1), rows.data))
        seconds = time.perf_counter() - start

        def chances(parameter: Any) -> jax.Array:
            return jax.vmap(lambda x: 100 * (1 - model.cdf(parameter, (x, 50.0))))(rows.new)

        return Fit(sample, np.asarray(jax.jit(jax.vmap(chances, -1))(sample.parameters)), seconds)


def least_squares(rows: Design) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The slopes, their standard errors, and the chances under normal errors."""
    with jax.enable_x64(True):
        estimate, covariance = jax.device_get(BASE.estimate(rows.data))
    sd = np.sqrt(np.mean((rows.y - rows.x @ estimate.coefficients) ** 2))
    chances = 100 * stats.norm.sf(50, rows.new @ estimate.coefficients, sd)
    return estimate.coefficients, np.sqrt(np.diag(covariance)), chances


def table(fits: dict[str, Fit], gaussian: np.ndarray) -> pd.DataFrame:
    """The standard errors are from the means of 20 batches of draws."""
    found = {
        name: (each.chances.mean(axis=0), stats.sem(each.chances.reshape(20, -1, 5).mean(axis=1)))
        for name, each in fits.items()
    }
    return pd.concat(
        pd.DataFrame(
            {"method": name, "lagy": PREVIOUS_SHARES, "ours": ours, "ours_se": errors}
        ).assign(published=PUBLISHED[name])
        for name, (ours, errors) in (found | {"Gaussian": (gaussian, 0.0)}).items()
    )


def _figure(fits: dict[str, Fit], estimates: np.ndarray, errors: np.ndarray) -> Figure:
    figure = Figure((8, 5.5), layout="constrained")
    draws = {
        "baseline": fits["baseline"].sample.parameters.coefficients,
        "augmented": fits["augmented"].sample.parameters.base.coefficients,
    }
    for j, (axes, title) in enumerate(
        zip(figure.subplots(2, 2).flat, SLOPES.values(), strict=True)
    ):
        slopes = {name: np.asarray(each)[j] for name, each in draws.items()}
        pooled = np.concatenate(
            [*slopes.values(), estimates[j] + errors[j] * np.array([-3.5, 3.5])]
        )
        grid = np.linspace(pooled.min(), pooled.max(), 300)
        for (name, values), line in zip(slopes.items(), ("--", "-"), strict=True):
            axes.plot(grid, stats.gaussian_kde(values, 0.3)(grid), line, label=name)
        axes.plot(grid, stats.norm.pdf(grid, estimates[j], errors[j]), ":k", label="least squares")
        axes.set(title=title, yticks=[], ylim=(0, None))
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def _specification(rows: Design) -> samplers.Specification:
    with jax.enable_x64(True):
        model, prior = _models(rows, augmented=True)
        check = jax.jit(lambda key, data: samplers.check_specification(key, model, prior, data))
        return jax.device_get(check(jax.random.key(2), rows.data))


def report(races: pd.DataFrame, folder: Path) -> bool:
    """Store and print the results, and say whether the chains were reliable."""
    raw, residualised = design(races, False), design(races, True)
    fits = {"augmented": fit(residualised, True)}
    with futures.ThreadPoolExecutor(1) as pool:
        checking = pool.submit(_specification, residualised)
        fits = {"baseline": fit(raw, False)} | fits
    estimates, errors, gaussian = least_squares(raw)
    figures.save(_figure(fits, estimates, errors), folder / "posteriors")
    (comparison := table(fits, gaussian)).to_csv(folder / "table.csv", index=False)

    gap = (comparison["ours"] - comparison["published"]).abs().max()
    result = f"The largest of {len(comparison)} gaps is {gap:.2f} percentage points"
    text = "The published chances, given to 0.1, are reproduced"
    paper.store(folder, [paper.claim(True, text, result, gap < 0.1)])

    columns = {"lagy": list(map(str, PREVIOUS_SHARES))}
    for name, rows in comparison.groupby("method", sort=False):
        columns[name] = list(map(with_error, rows["ours"], rows["ours_se"]))
        columns[f"{name}, published"] = list(map(str, rows["published"]))
    console, check = plain_console(), checking.result()
    console.print(
        "The chance in percent that a Democrat beats a Republican incumbent", style="bold"
    )
    console.print(aligned(columns))
    console.print(f"\nLog Bayes factor for delta = 0: {with_error(*map(float, check[:2]))}")
    for name, mean, sd in zip(SLOPES, check.delta_mean, check.delta_sd, strict=True):
        console.print(f"delta for {name}: {mean:.3g}, with the standard deviation {sd:.2g}")
    for name, (sample, _, seconds) in fits.items():
        size, r_hat = (float(sample.diagnostics[key]) for key in ("ess_tail", "r_hat"))
        console.print(
            f"The {name} fit took {seconds:.1f} s with compilation, and is"
            f" {'reliable' if sample.reliable else 'NOT RELIABLE'}:"
            f" tail ESS from {size:.0f}, R-hat up to {r_hat:.3f}"
        )
    return all(each.sample.reliable for each in fits.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument(
        "--data", help="a local resistant.rda or CSV file, in place of the download"
    )
    arguments = parser.parse_args()
    try:
        races = elections.read(
            Path(arguments.data or elections.download(arguments.out)).expanduser()
        )
    except ValueError as error:
        parser.exit(2, f"error: {error}\n")
    parser.exit(0 if report(races, arguments.out) else 1)


if __name__ == "__main__":
    main()
