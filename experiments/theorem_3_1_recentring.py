"""Theorem 3.1: with n / log n coefficients, the squared norm must be recentred by 2K/n."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    summary = target.run("sieve", config("demo"), "coverage-norm", "posteriors-norm-recentred")
    yield from paper.coverage(summary, True, "Recentred by 2K/n, intervals cover", "recentred")
    yield from paper.coverage(summary, False, "Without it they do not", "plain")


if __name__ == "__main__":
    paper.main(__doc__, claims)
