"""The studies that are timed, and the timing itself."""

import json
import statistics
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bvmjax

Study = dict[str, Any]
CONFIGS = Path(__file__).parents[1] / "configs"


def config(name: str) -> Study:
    """A shipped study."""
    return tomllib.loads((CONFIGS / f"{name}.toml").read_text(encoding="utf-8"))


def as_toml(study: Study) -> str:
    """The file of a study whose keys are plain words."""

    def text(value: Any) -> str:
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{" + ", ".join(f"{key} = {text(each)}" for key, each in value.items()) + "}"

    return "".join(f"{key} = {text(value)}\n" for key, value in study.items())


def study_of(n: float, model: str, truth: Study, functional: str, method: Study) -> Study:
    """With one method and one functional."""
    return {
        "seed": 1,
        "n": n,
        "model": {"kind": model},
        "truth": truth,
        "functionals": {"psi": {"kind": functional}},
        "methods": {"method": method},
    }


def squared_norm(n: float, kind: str = "gaussian_sieve", **parameters: float) -> Study:
    """Workload A at n = 1e5: the squared norm of f0_k = 1 / k, with n / log n coefficients."""
    prior = {"kind": kind, "decay": 0.25, "size": {"power": 1, "log_power": -1}, **parameters}
    truth = {"kind": "power_sequence", "decay": 1}
    return study_of(n, "white_noise", truth, "squared_norm", {"prior": prior})


def entropy(n: float, bins: int, sampler: str = "auto", concentration: float = 1.0) -> Study:
    """Workload B at n = 1e6 and 256 bins: the negative entropy of the density x + 1/2."""
    prior = {"kind": "histogram", "size": bins, "concentration": concentration}
    truth = {"kind": "linear_density", "slope": 1}
    return study_of(n, "density", truth, "negative_entropy", {"prior": prior, "sampler": sampler})


def adaptive_entropy(n: float, dyadic: bool = False, **prior: float) -> Study:
    """Workload B's functional and truth, with a Poisson number of bins."""
    method = {"prior": {"kind": "histogram", "rate": 5, "dyadic": dyadic, **prior}}
    return entropy(n, 1) | {"methods": {"method": method}}


def process_entropy(sampler: str, n: float = 1e4) -> Study:
    """Workload C: the negative entropy of a sine density, under Riemann-Liouville on 256 cells."""
    prior = {"kind": "riemann_liouville", "alpha": 1, "grid": 256}
    truth = {"kind": "sine_density", "amplitude": 1}
    return study_of(n, "density", truth, "negative_entropy", {"prior": prior, "sampler": sampler})


def weighted_norms(n: float = 1e4, scale: float = 1.5, **size: float) -> Study:
    """Workload E: both weighted norms of a tanh map, by default with a Poisson number of steps."""
    prior = {"kind": "steps", "bound": 3, "width": 4, **(size or {"rate": 20})}
    truth = {"kind": "tanh_map", "scale": scale}
    norms = {each: {"kind": "weighted_norm", "weight": each} for each in ("stationary", "truth")}
    return study_of(n, "autoregression", truth, "", {"prior": prior}) | {"functionals": norms}


def augmented_slope(model: str, sampler: str = "auto", n: float = 1000) -> Study:
    """Workload D for the model "student_t", and F for "weibull"."""
    truths: dict[str, Study] = {
        "student_t": {"kind": "skew_t_regression", "nu": 2.5},
        "weibull": {"kind": "weibull_regression", "shape": 0.5},
    }
    method = {"prior": {"kind": "muller_norets"}, "augment": True, "sampler": sampler}
    study = study_of(n, f"{model}_regression", truths[model] | {"beta": [1, 1]}, "", method)
    return study | {"functionals": {"slope": {"kind": "coefficient", "index": 1}}}


def repaired(study: Study, correction: str, **keys: float) -> Study:
    """One of these studies, with a correction."""
    method = study["methods"]["method"] | {"correction": correction, **keys}
    return study | {"methods": {"method": method}}


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds that `work` takes, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def measure(study: Study, replications: int, repeats: int) -> dict[str, Any]:
    """Time whole runs: checks, pilot, simulation, files and summary. Compilation is apart."""

    def run() -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            results = bvmjax.run(study | {"replications": replications}, folder, progress=False)
            (sizes,) = results.manifest["sizes"].values()
            return results.summary().iloc[0].to_dict() | {"largest_size": sizes[-1]}

    first_seconds, _ = timed(run)
    seconds, row = timed(run, repeats)
    kept = ("sampler", "replications", "failed", "coverage", "true_value", "bias", "empirical_sd")
    kept += ("ess_tail", "largest_size")
    return {name: row[name] for name in kept} | {
        "seconds": seconds,
        "compile_seconds": first_seconds - seconds,
    }
