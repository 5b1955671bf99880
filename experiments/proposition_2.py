"""Proposition 2, the curse of adaptation, and its repair by the one-step correction."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    shown = ("coverage-rough", "intervals-rough-adaptive", "intervals-rough-repaired")
    summary = target.run("adaptation", config("adaptation"), *shown)
    for method, functional, hold, text in [
        ("adaptive", "smooth", True, "For alpha = 1, intervals cover"),
        ("adaptive", "rough", False, "For alpha = 1/4, they do not"),
        ("repaired", "rough", True, "The one-step correction repairs that"),
    ]:
        yield from paper.coverage(summary, hold, text, method, functional)


if __name__ == "__main__":
    paper.main(__doc__, claims)
