"""The two densities of Müller and Norets' slides: Hansen's skewed t, and the augmented t."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import integrate

from bvmjax import core, models, truths
from experiments import figures, paper

NU, SKEWS, DELTAS = 5.0, (0.0, 0.1, 0.2), (0.0, 0.4, 0.8)


def _draw(path: Path, title: str, log_densities: dict[str, Callable]) -> None:
    figure, y = Figure((6, 3.8), layout="constrained"), np.linspace(-4, 4, 401)
    axes = figure.subplots()
    for (label, log_density), line in zip(log_densities.items(), ("-", "--", "-."), strict=True):
        axes.plot(y, np.exp(jax.vmap(log_density)(y)), line, label=label)
    axes.set(title=title, xlabel="y", ylabel="density", xlim=(-4, 4), ylim=(0, None))
    axes.legend(frameon=False)
    figures.save(figure, path)


def draw(folder: Path) -> None:
    with jax.enable_x64(True):
        truth = truths.SkewTLocation(NU, local_skew=1.0)
        theta = truth.parameter
        skewed = {f"t = {t:g}": functools.partial(truth.law(t).log_density, theta) for t in SKEWS}
        _draw(folder / "skewed_t", rf"Hansen's skewed t, $\nu$ = {NU:g}", skewed)

        model = models.augment(models.StudentTLocation(NU), theta)
        augmented = {
            rf"$\delta$ = {delta:g}": functools.partial(
                model.log_density, core.AugmentedParameter(theta, jnp.array([delta]))
            )
            for delta in DELTAS
        }
        _draw(folder / "augmented_t", rf"The augmented t, $\nu$ = {NU:g}", augmented)
        y = np.sinh(np.linspace(-8, 8, 4001))
        totals = [integrate.simpson(np.exp(jax.vmap(each)(y)), x=y) for each in augmented.values()]
    gap = np.abs(np.subtract(totals, 1)).max()
    text, result = "The augmented t needs no constant", f"It integrates to 1 within {gap:.0e}"
    paper.store(folder, [paper.claim(True, text, result, gap < 1e-6)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the figures")
    draw(parser.parse_args().out)
