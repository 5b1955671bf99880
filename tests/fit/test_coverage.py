"""The defaults cover, on more data sets than the quick tests can take."""

import numpy as np
import pytest

from experiments import fit_coverage
from tests.checks import agrees

pytestmark = pytest.mark.verify
DATASETS = 300
ERROR = np.sqrt(0.95 * 0.05 / DATASETS)


@pytest.mark.parametrize("errors", list(fit_coverage.ERRORS)[1:])
def test_the_augmented_slope_covers_where_the_baseline_does_not(errors):
    table = fit_coverage.coverage("regression", errors, 1000, DATASETS).set_index("method")
    assert agrees(table.loc["augmented", "coverage"], 0.95, ERROR)
    assert not agrees(table.loc["baseline", "coverage"], 0.95, ERROR)


@pytest.mark.parametrize("truth", fit_coverage.DENSITIES)
def test_the_default_functionals_of_a_density_cover(truth):
    table = fit_coverage.coverage("density", truth, 2000, DATASETS)
    assert agrees(table.query("quantity != 'square_root'")["coverage"], 0.95, ERROR)
