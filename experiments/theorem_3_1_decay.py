"""Theorem 3.1: a Gaussian sieve needs a decay up to 1/4, and a uniform one only below 1/2."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    summary = target.run("decays", config("decays"), "coverage-norm", "shortfall-norm")
    for method, hold, text in [
        ("gaussian 0.15", True, "The Gaussian sieve covers at the decay 0.15, by (3.3)"),
        ("gaussian 0.25", True, "It still covers at 1/4"),
        ("gaussian 0.45", False, "Beyond 1/4 it does not"),
        ("uniform 0.45", True, "The uniform sieve covers there, by (3.4)"),
    ]:
        yield from paper.coverage(summary, hold, text, method)


if __name__ == "__main__":
    paper.main(__doc__, claims)
