"""From a method's entry to its prior at one n, with the resolution that the study needs."""

import functools
import math
from typing import Any

import numpy as np

from bvmjax import priors
from bvmjax.core import AbstractPrior, RegressionParameter
from bvmjax.priors import covariances
from bvmjax.priors.random_size import AbstractSizeLaw
from bvmjax.study.errors import located
from bvmjax.study.fits import fits_for
from bvmjax.study.grid import default_grid
from bvmjax.study.kinds import Python
from bvmjax.study.parts import Parts, adopt
from bvmjax.study.size_range import largest_size
from bvmjax.study.spec import Study

_PROBES = np.array([0.013, 0.29, 0.31, 0.57, 0.83, 0.991])


def size_law(parameters: dict[str, Any]) -> AbstractSizeLaw:
    """That of an entry with a `rate` or with `weights`."""
    if "rate" in parameters:
        return priors.Poisson(parameters["rate"], dyadic=parameters["dyadic"])
    return priors.SizeWeights(parameters["weights"], dyadic=parameters["dyadic"])


class PriorBuilder:
    """Builds a study's priors. Those that two n or two methods share are factorised once."""

    def __init__(self, study: Study, parts: Parts) -> None:
        self._study, self._truth, self._functionals = study, parts.resolutions, parts.functionals
        self._code, self._model = parts.code, parts.model
        self._process = functools.cache(lambda kind, **parameters: kind(**parameters))
        self._loaded: dict[str, covariances.Covariance] = {}
        self.covariances: dict[str, covariances.Covariance] = {}

    def __call__(self, name: str, n: int) -> AbstractPrior:
        """The prior of the method `name`."""
        method = self._study.methods[name]
        if isinstance(method.prior, Python):
            return adopt(self._code, method.prior, AbstractPrior, n=n)
        parameters = method.prior_parameters(n)
        if method.prior.structure == "process":
            return self._gaussian_process(name, method.prior.builder(), parameters, n)
        if method.prior.kind == "muller_norets":
            return self._parametric(parameters)
        if method.prior.kind == "steps":
            return self._steps(parameters, n, method.tempering)
        if method.prior.structure == "random":
            rule = parameters["concentration"]
            family = priors.Histograms(rule.scale, rule.decay)
            return self._random(family, parameters, n, method.tempering)
        return method.prior.builder()(**parameters)

    def _gaussian_process(
        self, name: str, kind: Any, parameters: dict[str, Any], n: int
    ) -> AbstractPrior:
        if "covariance" in parameters:
            with located("covariance"):
                if name not in self._loaded:
                    # A partial can be a key of the cache, whatever object the user gave.
                    function = self._code.function(parameters["covariance"])
                    self._loaded[name] = functools.partial(function)
                parameters["covariance"] = self._loaded[name]
        grid = parameters.pop("grid", None)
        covariance = self.covariances[name] = kind.covariance_for(**parameters)
        if grid is None:
            # A function that is no covariance is refused before a grid is sought for it.
            covariances.square_root(covariance, 64)
            grid = default_grid(covariance, kind.largest_grid, self._truth, self._functionals, n)
        return self._process(kind, grid=grid, **parameters)

    def _parametric(self, parameters: dict[str, Any]) -> AbstractPrior:
        truth = self._truth.parameter
        if not isinstance(truth, RegressionParameter):
            raise ValueError(
                "takes its size from the truth, which needs a core.RegressionParameter"
            )
        nuisance = getattr(self._model, "nuisance", sorted(truth.nuisance))
        return priors.MullerNorets(truth.coefficients.size, tuple(nuisance), **parameters)

    def _steps(self, parameters: dict[str, Any], n: int, tempering: float) -> AbstractPrior:
        if n < 2:
            raise ValueError("the bins span width sqrt(log n), which is 0 at n = 1; use a larger n")
        extent = parameters["bound"], parameters["width"] * math.sqrt(math.log(n)) / 2
        if "size" not in parameters:
            return self._random(priors.StepFamily(*extent), parameters, n, tempering)
        if "height_density" not in parameters:
            return priors.Steps(parameters["size"], *extent)
        with located("height_density"):
            density = functools.partial(self._code.function(parameters["height_density"]))
        return priors.GeneralSteps(parameters["size"], *extent, density)

    def _random(
        self, family: priors.AbstractFamily, parameters: dict[str, Any], n: int, tempering: float
    ) -> AbstractPrior:
        law = size_law(parameters)
        family.check(1)
        # Tempered data weigh as fewer would, but the prior may then favour more bins.
        largest = max(
            largest_size(
                law, None if self._study.calibrate else fits_for(family, self._truth, m), n
            )
            for m in {n, math.ceil(tempering * n)}
        )
        return priors.RandomSize(family, law, largest)

    def fingerprints(self) -> dict[str, list[float]]:
        """A few values of each user's covariance, by which a change to it is noticed."""
        x, y = (_PROBES[index] for index in np.triu_indices(_PROBES.size))
        return {
            name: covariances.evaluate(covariance, x, y).tolist()
            for name, covariance in self._loaded.items()
        }
