"""The efficient limit of a study's functionals: its variances, estimators and norm."""

from collections.abc import Callable

from bvmjax import models
from bvmjax.models.scores import is_semiparametric
from bvmjax.study.limits.densities import DensityEfficiency
from bvmjax.study.limits.maps import MapEfficiency
from bvmjax.study.limits.own_models import ModelEfficiency
from bvmjax.study.limits.semiparametric import SemiparametricEfficiency
from bvmjax.study.limits.sequences import SequenceEfficiency
from bvmjax.study.limits.shared import AbstractEfficiency, UnavailableError
from bvmjax.study.parts import Parts

__all__ = ["DensityEfficiency", "UnavailableError", "efficiency"]


def efficiency(parts: Parts) -> AbstractEfficiency:
    """That of the study's model."""
    kinds: dict[type, Callable[[Parts], AbstractEfficiency]] = {
        models.WhiteNoise: SequenceEfficiency,
        models.Density: DensityEfficiency,
        models.Autoregression: MapEfficiency,
    }
    general = SemiparametricEfficiency if is_semiparametric(parts.model) else ModelEfficiency
    return kinds.get(type(parts.model), general)(parts)
