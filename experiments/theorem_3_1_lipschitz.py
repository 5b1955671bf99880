"""Theorem 3.1 for a Lipschitz density, whose condition (3.6) asks for a decay up to 0."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    summary = target.run("lipschitz", config("lipschitz"), "coverage-norm", "shortfall-norm")
    for method, hold, text in [
        ("laplace 0", True, "The Laplace sieve covers at the decay 0"),
        ("student 0", True, "So does the Student sieve"),
        ("laplace 0.45", False, "At 0.45 the Laplace sieve does not"),
    ]:
        yield from paper.coverage(summary, hold, text, method)


if __name__ == "__main__":
    paper.main(__doc__, claims)
