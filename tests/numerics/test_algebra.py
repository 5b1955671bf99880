import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from bvmjax.numerics.cornish_fisher import expand
from bvmjax.numerics.cumulants import cumulants_from_moments, moments_from_cumulants
from bvmjax.numerics.dirichlet_cumulants import GAMMA_NODES, linear_cumulants
from bvmjax.numerics.quadrature import gamma_rule
from bvmjax.numerics.sorting import sort
from bvmjax.numerics.trees import child_sums, path_sums


@given(st.lists(st.floats(allow_nan=False), min_size=12, max_size=12))
def test_sorting_through_integers_sorts(values):
    np.testing.assert_array_equal(jax.jit(sort)(np.array(values)), np.sort(values))


@pytest.mark.parametrize("size", [1, 2, 3, 6, 8, 13, 100])
def test_shares_along_the_tree_multiply_back_to_the_leaves(size):
    @jax.jit
    def round_trip(leaves):
        sums = child_sums(leaves)
        return jnp.exp(path_sums(jnp.log(sums / sums.sum(axis=1, keepdims=True))))

    leaves = np.random.default_rng(size).dirichlet(np.ones(size))
    np.testing.assert_allclose(round_trip(leaves), leaves, rtol=1e-12)


@given(st.floats(0.1, 20))
def test_moments_and_cumulants_of_a_gamma_law_convert_to_each_other(shape):
    cumulants = [shape * special.factorial(r - 1) for r in range(1, 7)]
    moments = [special.poch(shape, r) for r in range(1, 7)]
    np.testing.assert_allclose(moments_from_cumulants(cumulants), moments, rtol=1e-12)
    np.testing.assert_allclose(cumulants_from_moments(moments), cumulants, rtol=1e-8)


def test_the_gamma_rule_integrates_functions_that_are_singular_at_zero():
    a = np.array([1.0, 1.3, 2.0, 5.0, 30.0, 1e3, 1e5])
    nodes, weights = map(np.asarray, gamma_rule(jnp.asarray(a), GAMMA_NODES))
    for function, expected in [
        (lambda x: x * np.log(x), special.digamma(a + 1) - np.log(a)),
        (np.sqrt, special.poch(a, 0.5) / np.sqrt(a)),
        (lambda x: x**3, (a + 1) * (a + 2) / a**2),
    ]:
        np.testing.assert_allclose((weights * function(1 + nodes)).sum(axis=0), expected, atol=1e-7)


@pytest.mark.parametrize(("a", "b"), [(1e-3, 2.0), (3.0, 8.0), (3e14, 7e14)])
def test_a_sum_of_dirichlet_weights_has_beta_cumulants(a, b):
    k = linear_cumulants(jnp.array([a / 2, a / 2, b]), jnp.array([1.0, 1.0, 0.0]))
    ours = [k[0], k[1], k[2] / k[1] ** 1.5, k[3] / k[1] ** 2]
    np.testing.assert_allclose(ours[:2], stats.beta(a, b).stats("mv"), rtol=1e-12)
    np.testing.assert_allclose(ours[2:], stats.beta(a, b).stats("sk"), rtol=1e-9, atol=1e-13)


def test_the_expansion_has_the_order_that_it_claims():
    """A wrong coefficient would leave an error of the order n^-2 or more, and not n^(-5/2)."""

    def error(n):
        # The logarithm of a gamma variable has cumulants in no special ratio.
        sd = np.sqrt(special.polygamma(1, n))
        coefficients, _ = expand([special.polygamma(r - 1, n) / sd**r for r in range(3, 7)])
        z = np.linspace(-3, 3, 13)
        exact = (stats.loggamma.ppf(stats.norm.cdf(z), n) - special.digamma(n)) / sd
        return np.abs(np.polynomial.polynomial.polyval(z, np.asarray(coefficients)) - exact).max()

    assert error(100) / error(10_000) == pytest.approx(100**2.5, rel=0.2)
