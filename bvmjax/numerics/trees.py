"""A binary tree over a vector, stored as a heap: node i has the children 2i + 1 and 2i + 2.

With k leaves, the first k - 1 nodes are internal and the last k are the leaves.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float


def child_sums(leaves: Float[Array, " size"]) -> Float[Array, "size-1 2"]:
    """For each internal node, the sums of the leaves under its left and its right child."""
    nodes, missing = leaves, leaves.size - 1
    while missing > 1:
        first = missing // 2
        children = nodes[2 * first + 1 - missing : missing + 1]
        nodes, missing = jnp.concatenate([children[::2] + children[1::2], nodes]), first
    return nodes[nodes.size - 2 * (leaves.size - 1) :].reshape(-1, 2)


def path_sums(edges: Float[Array, "internal 2"]) -> Float[Array, " internal+1"]:
    """For each leaf, the sum of the values on the edges from the root down to it."""
    level, first = jnp.zeros(1, edges.dtype), 0
    while first < len(edges):
        parents = min(level.size, len(edges) - first)
        children = level[:parents, None] + edges[first : first + parents]
        level, first = jnp.concatenate([level[parents:], children.ravel()]), first + parents
    return level
