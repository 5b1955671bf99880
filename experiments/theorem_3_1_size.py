"""After Theorem 3.1: sqrt(n) / log n coefficients need no recentring, if the truth is smooth."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    study = config("few_coefficients")
    summary = target.run("smooth", study, "coverage-norm")
    yield from paper.coverage(summary, True, "At the smoothness 1, plain intervals cover", "few")
    study["truth"]["decay"] = 0.8
    summary = target.run("rough", study, "coverage-norm")
    yield from paper.coverage(summary, False, "At 0.3, which is below 1/2, they do not", "few")


if __name__ == "__main__":
    paper.main(__doc__, claims)
