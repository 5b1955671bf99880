"""The posterior of a regression with many rows."""

import jax
import numpy as np
import pytest

from bvmjax.fit import families, scaled


@pytest.mark.parametrize("rows", [48, 53])
@pytest.mark.parametrize("family", [families.Student, families.Weibull])
def test_blocks_of_rows_add_up_to_the_whole(family, rows, monkeypatch):
    rng = np.random.default_rng(rows)
    columns = [rng.normal(size=(size, rows)) / 10 for size in (3, 2, 1)]
    posterior = scaled.Posterior(family(), rng.normal(size=rows), columns)
    position = rng.normal(size=6 + len(posterior.family.shape_names)) / 3

    def value_and_slopes():
        return np.hstack(jax.jit(jax.value_and_grad(lambda z: posterior.remainder(z)))(position))

    whole = value_and_slopes()
    monkeypatch.setattr(scaled, "ROWS_AT_ONCE", 16)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(value_and_slopes(), whole, rtol=1e-6)
