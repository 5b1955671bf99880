"""The interfaces between the parts, and the values that pass through them."""

from bvmjax.core.forms import (
    AbstractIntegral,
    AbstractLinear,
    AbstractRandomised,
    Function,
    Integral,
    Quadratic,
    WeightedSquares,
)
from bvmjax.core.geometry import AbstractGeometry, DiagonalGeometry, MatrixGeometry
from bvmjax.core.interfaces import (
    AbstractConjugatePrior,
    AbstractExperiment,
    AbstractFixedPrior,
    AbstractFunctional,
    AbstractModel,
    AbstractPosterior,
    AbstractPrior,
    AbstractTruth,
)
from bvmjax.core.intervals import credible_interval
from bvmjax.core.maps import AbstractMap, Bins, StepMap
from bvmjax.core.marginals import AbstractMarginal, CornishFisher, Draws, Mixture
from bvmjax.core.parameters import (
    AbstractDensity,
    AbstractParameter,
    AbstractSequence,
    Coefficients,
    PowerLaw,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.core.regression import AugmentedParameter, RegressionParameter
from bvmjax.core.statistics import (
    AbstractStatistic,
    Counts,
    GaussianCoordinates,
    Observations,
    Tempered,
)

__all__ = [
    "AbstractConjugatePrior",
    "AbstractDensity",
    "AbstractExperiment",
    "AbstractFixedPrior",
    "AbstractFunctional",
    "AbstractGeometry",
    "AbstractIntegral",
    "AbstractLinear",
    "AbstractMap",
    "AbstractMarginal",
    "AbstractModel",
    "AbstractParameter",
    "AbstractPosterior",
    "AbstractPrior",
    "AbstractRandomised",
    "AbstractSequence",
    "AbstractStatistic",
    "AbstractTruth",
    "AugmentedParameter",
    "Bins",
    "Coefficients",
    "CornishFisher",
    "Counts",
    "DiagonalGeometry",
    "Draws",
    "Function",
    "GaussianCoordinates",
    "Integral",
    "MatrixGeometry",
    "Mixture",
    "Observations",
    "PowerLaw",
    "Quadratic",
    "Real",
    "RegressionParameter",
    "Scalar",
    "StepDensity",
    "StepMap",
    "Tempered",
    "WeightedSquares",
    "credible_interval",
]
