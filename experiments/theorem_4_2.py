"""Theorem 4.2: histograms of fixed and random size, for Examples 4.1 to 4.4."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    fixed, random = config("histograms"), config("poisson_histograms")
    summary = target.run("fixed", fixed, "coverage-entropy")
    yield from paper.coverage(summary, True, "Fixed bins cover", "dirichlet")
    summary = target.run("random", random, "coverage-entropy", "sizes-poisson")
    yield from paper.coverage(summary, True, "A Poisson number of bins covers", "poisson")

    # A rougher truth takes more random bins, so it stops at a smaller n.
    for smoothness, random_n in (0.9, [1e4, 1e8]), (0.3, [1e3, 3e4]):
        hold, rough = smoothness > 0.5, {"kind": "rough_density", "smoothness": smoothness}
        outcome = f"{'cover' if hold else 'do not cover'} at the smoothness {smoothness}"
        for name, study, n in ("fixed", fixed, [1e8, 1e12]), ("random", random, random_n):
            changes = {
                "truth": rough,
                "n": n,
                "functionals": {"entropy": {"kind": "negative_entropy"}},
            }
            summary = target.run(f"{name}-{smoothness}", study | changes)
            text = f"For the entropy, {name} bins {outcome}"
            yield from paper.coverage(summary, hold, text, *study["methods"])


if __name__ == "__main__":
    paper.main(__doc__, claims)
