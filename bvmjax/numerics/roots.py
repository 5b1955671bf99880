"""Square roots T of covariance matrices, as linear maps: T z has the covariance T T'."""

import abc
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from bvmjax.numerics.batching import one_at_a_time

Vector = Float[Array, " dimension"]
Cells = Float[Array, " grid"]
Matrix = Float[Array, "dimension dimension"]

_BLOCK = 16


@one_at_a_time
def _eigh(matrix: Matrix) -> tuple[Vector, Matrix]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


cholesky = one_at_a_time(jnp.linalg.cholesky)


@one_at_a_time
def inverse_cholesky(matrix: Matrix) -> Matrix:
    """The inverse of the lower Cholesky factor."""
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)


def whitening(x: Float[Array, "rows dimension"], ridge: float = 1e-13) -> Matrix:
    """The triangular R for which x R has orthonormal columns. A ridge keeps it finite."""
    gram = jnp.dot(x.T, x, precision="highest")
    diagonal = jnp.diag(gram)
    return inverse_cholesky(gram + jnp.diag(ridge * jnp.where(diagonal > 0, diagonal, 1.0))).T


def solve_positive(matrix: Matrix, right: Float[Array, "dimension columns"]) -> Array:
    """Gauss-Jordan elimination, for a small matrix with positive pivots. It has derivatives."""

    def eliminate(pivot: Array, table: Array) -> Array:
        row = table[pivot] / table[pivot, pivot]
        return (table - jnp.outer(table[:, pivot], row)).at[pivot].set(row)

    size = len(matrix)
    return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([matrix, right]))[:, size:]


def symmetric_eigenvectors(matrix: Matrix) -> tuple[Vector, Vector, Matrix]:
    """The scales s that give s M s a unit diagonal, and that matrix's eigenvalues and vectors.

    So scaled, coordinates of very different widths keep their digits.
    """
    diagonal = jnp.abs(jnp.diag(matrix))
    scale = jax.lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1.0))
    return scale, *_eigh(matrix * jnp.outer(scale, scale))


def multinomial_root(probabilities: Vector, z: Vector) -> Vector:
    """T z, for the covariance diag(p) - p p'."""
    scaled = jnp.sqrt(probabilities) * z
    return scaled - probabilities * scaled.sum()


class AbstractRoot(eqx.Module):
    """The root of the inverse of a precision matrix."""

    @abc.abstractmethod
    def __call__(self, z: Vector) -> Vector:
        """T z."""

    def solve(self, gradient: Vector) -> Vector:
        """T T' g, which is Newton's step for the gradient g."""
        (whitened,) = jax.vjp(lambda z: self(z), gradient)[1](gradient)
        return self(whitened)


@final
class DiagonalRoot(AbstractRoot):
    """For independent coordinates."""

    scale: Vector

    def __call__(self, z: Vector) -> Vector:
        return self.scale * z


@final
class DenseRoot(AbstractRoot):
    """For any symmetric matrix. Where it is no precision, its eigenvalues are made positive."""

    matrix: Matrix
    log_determinant: Float[Array, ""]

    def __init__(self, precision: Matrix) -> None:
        precision = jnp.where(jnp.isfinite(precision).all(), precision, jnp.eye(len(precision)))
        scale, values, vectors = symmetric_eigenvectors(precision)
        values = jnp.where(jnp.abs(values) > 1e-14, jnp.abs(values), 1.0)
        self.matrix = vectors * jnp.outer(scale, jax.lax.rsqrt(values))
        self.log_determinant = jnp.sum(jnp.log(scale) - jnp.log(values) / 2)

    def __call__(self, z: Vector) -> Vector:
        return self.matrix @ z


class AbstractProcessRoot(AbstractRoot):
    """For the precision I + L' (diag(e) - e e' / sum(e)) L.

    It is that of standard normal coordinates x, given counts in cells whose log-probabilities are
    L x up to a constant, and whose `expected` values are e.
    """

    expected: eqx.AbstractVar[Cells]

    @abc.abstractmethod
    def spread(self, z: Vector) -> Cells:
        """L T z, up to a constant, in float32."""

    @abc.abstractmethod
    def informed(self) -> Vector:
        """How much each of the coordinates z moves the likelihood, up to one factor."""


@final
class FactorRoot(AbstractProcessRoot):
    """For a dense L."""

    expected: Cells
    transpose: Matrix
    product: Float[Array, "dimension grid"]

    def __init__(self, factor: Float[Array, "grid dimension"], expected: Cells) -> None:
        centred = factor.T - (expected @ factor)[:, None] / expected.sum()
        information = (centred * expected[None]) @ centred.T
        self.expected = expected
        self.transpose = inverse_cholesky(jnp.eye(len(information)) + information)
        self.product = (self.transpose @ centred).astype(jnp.float32)

    def __call__(self, z: Vector) -> Vector:
        return z @ self.transpose

    def spread(self, z: Vector) -> Cells:
        return jnp.dot(z.astype(jnp.float32), self.product, precision="highest")

    def informed(self) -> Vector:
        return self.product.astype(float) ** 2 @ self.expected


@final
class RandomWalkRoot(AbstractProcessRoot):
    """For L x = `step_sd` cumsum(x), in linear time.

    Given the counts the walk is an autoregression, y_j = a_j y_(j-1) + s_j z_j. The
    counts say nothing of x_1, so T takes the walk's weighted average for it.
    """

    expected: Cells
    step_sd: Float[Array, ""]
    decay: Float[Array, "blocks block"]
    responses: Float[Array, "blocks block block"]

    def __init__(self, step_sd: Float[Array, ""], expected: Cells) -> None:
        def gather(beyond: Array, here: Array) -> tuple[Array, Array]:
            information = here + beyond / (1 + step_sd**2 * beyond)
            return information, information

        _, information = jax.lax.scan(gather, jnp.zeros(()), expected, reverse=True)
        precision = information.at[1:].add(step_sd**-2)
        self.expected, self.step_sd = expected, step_sd
        log_memory, noise = (
            jnp.pad(x, (0, -x.size % _BLOCK)).reshape(-1, _BLOCK)
            for x in (-jnp.log1p(step_sd**2 * information), precision**-0.5)
        )
        log_decay = jnp.cumsum(log_memory, axis=1)
        self.decay = jnp.exp(log_decay)
        between = jnp.minimum(log_decay[:, :, None] - log_decay[:, None], 0)
        self.responses = jnp.tril(jnp.exp(between) * noise[:, None])

    def _walk(self, z: Vector) -> Cells:
        """Within a block the recursion is a small matrix, so only the blocks' ends take a loop."""
        blocks = jnp.pad(z, (0, -z.size % _BLOCK)).reshape(-1, _BLOCK)
        within = jnp.einsum("bij,bj->bi", self.responses, blocks)

        def carry_over(start: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
            return block[0] * start + block[1], start

        _, starts = jax.lax.scan(carry_over, jnp.zeros(()), (self.decay[:, -1], within[:, -1]))
        return (within + self.decay * starts[:, None]).ravel()[: z.size]

    def __call__(self, z: Vector) -> Vector:
        walk = self._walk(z)
        level = self.expected @ walk / jnp.sqrt(self.expected.sum())
        return jnp.concatenate([level[None], jnp.diff(walk) / self.step_sd])

    def spread(self, z: Vector) -> Cells:
        # Without the barrier XLA computes the walk again for each use.
        return jax.lax.optimization_barrier(self._walk(z.astype(float)).astype(jnp.float32))

    def informed(self) -> Vector:
        return jnp.ones_like(self.expected)
