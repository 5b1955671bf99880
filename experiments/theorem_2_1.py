"""Theorem 2.1: the identity (2.13) for the posterior's Laplace transform, and the shift (2.14)."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from matplotlib.figure import Figure

from bvmjax import functionals, load_study, models, priors, samplers, theory, truths
from bvmjax.report import canvas
from bvmjax.report.formats import sample_size, with_error
from experiments import paper
from experiments.workloads import config

TIMES = (-0.4, -0.2, 0.2, 0.4)


def _measure(study: Any, method: str, n: int, draws: int) -> tuple[Any, Any, int]:
    """On one data set: both sides at each time, the shift, and K."""
    prior = priors.GaussianSieve(**study.methods[method].prior_parameters(n))
    model, truth = models.WhiteNoise(), truths.PowerSequence(**study.truth.parameters)

    @jax.jit
    def measure(data_key: jax.Array, draws_key: jax.Array) -> Any:
        data = truth.experiment(n, prior.sizes).simulate(data_key)
        sample = samplers.Exact(draws).sample(draws_key, model, prior, data).parameters
        geometry = model.geometry(truth.parameter, n, prior.size)
        expansion = theory.expand(geometry, functionals.SquaredNorm(), order=2)
        sides = jax.lax.map(
            lambda t: theory.laplace_identity(expansion, sample, data, t), jax.numpy.array(TIMES)
        )
        return sides, theory.shift(expansion, sample, data)

    return *jax.device_get(measure(*jax.random.split(jax.random.key(study.seed)))), prior.size


def _figure(sides: dict[str, Any]) -> Figure:
    figure, axes = canvas.panel("Both sides of (2.13)", "t", "log Laplace transform")
    entries = []
    for (name, (left, right, _)), colour in zip(sides.items(), canvas.COLOURS, strict=False):
        entries.append((*axes.plot(TIMES, left.value, "o", color=colour), f"{name}: left"))
        entries.append((*axes.plot(TIMES, right.value, color=colour), f"{name}: right"))
    return canvas.legend(figure, entries)


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    study, sides = load_study(config("laplace_transform")), {}
    n, draws = study.n[0], study.draws // (20 if target.size == "smoke" else 1)
    with jax.enable_x64(True):
        for method, vanishes in ("few", True), ("many", False):
            (left, right, _), shift, size = found = _measure(study, method, n, draws)
            sides[f"K = {size}"] = found[0]
            errors = left.standard_error + right.standard_error
            gap = max(abs(left.value - right.value) / errors)
            result = f"They differ by at most {gap:.1f} standard errors, for |t| up to {TIMES[-1]}"
            yield paper.claim(True, f"Both sides of (2.13) agree, for K = {size}", result, gap < 4)

            expected = size / math.sqrt(n)
            result = f"It is {with_error(*map(float, shift))} at n = {sample_size(n)}, where"
            rule = "sqrt(n) / log n is small" if vanishes else "n / log n is large"
            # The prior's own pull is of the order of 1 / sqrt(n).
            agrees = abs(shift.value - expected) < 4 * shift.standard_error + 4 / math.sqrt(n)
            text = f"The shift (2.14) for K = {rule}"
            yield paper.claim(vanishes, text, f"{result} K / sqrt(n) = {expected:.3f}", agrees)
    for suffix, content in canvas.rendered(_figure(sides)).items():
        (target.folder / f"identity.{suffix}").write_bytes(content)


if __name__ == "__main__":
    paper.main(__doc__, claims)
