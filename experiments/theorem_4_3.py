"""Theorem 4.3, on both sides of its condition min(alpha, beta) > 1/2 + max(alpha - beta, 0)."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    study = config("gaussian_processes")
    study["functionals"]["mean"] = {"kind": "moment", "order": 1}
    summary = target.run("smooth", study, "coverage-root", "coverage-mean")
    yield from paper.coverage(summary, True, "Brownian motion covers a moment", "brownian", "mean")
    text = "Riemann-Liouville with alpha = 1 covers, for a smooth truth"
    yield from paper.coverage(summary, True, text, "smoother")

    summary = target.run("rough", config("oversmoothing"), "coverage-root")
    text = "With alpha = 2 and beta = 0.4 it does not"
    yield from paper.coverage(summary, False, text, "too smooth")


if __name__ == "__main__":
    paper.main(__doc__, claims)
