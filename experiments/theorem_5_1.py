"""Theorem 5.1, for the functional that it defines and for the one whose variance it states."""

from collections.abc import Iterator

from experiments import paper
from experiments.workloads import config


def claims(target: paper.Target) -> Iterator[paper.Claim]:
    study = config("autoregression")
    summary = target.run("poisson", study, "coverage-stationary", "posteriors-stationary-poisson")
    yield from paper.coverage(summary, True, "Intervals for the weighted norm cover", "poisson")

    last = summary[summary["n"] == summary["n"].max()].set_index("functional")
    found, limits = last["n"] * last["posterior_sd"] ** 2, last["efficient_variance"]
    for name, text in [
        ("truth", "With the weight held at the truth, the variance is the theorem's"),
        ("stationary", "As the norm is defined, it is larger than the theorem says"),
    ]:
        result = (
            f"n times the posterior variance is {found[name]:.2f}; the theorem has"
            f" {limits['truth']:.2f}, and the influence function gives {limits[name]:.2f}"
        )
        yield paper.claim(True, text, result, abs(found[name] / limits[name] - 1) < 0.05)

    study["methods"] = {"bounded": {"prior": {"kind": "steps", "size": 32, "bound": 1}}}
    del study["functionals"]["stationary"]
    summary = target.run("bounded", study)
    text = "They do not if the truth passes the prior's bound"
    yield from paper.coverage(summary, False, text, "bounded")


if __name__ == "__main__":
    paper.main(__doc__, claims)
