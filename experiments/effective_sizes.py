"""One judge of all programs' Markov chains: ArviZ."""

from typing import Any

import numpy as np
from scipy import stats

# The chains whose median effective size stands for all.
DIAGNOSED = 64
_FALSE_ALARMS = 1e-5


def _ess(chains: np.ndarray, method: str) -> float:
    import arviz

    # The tails of BlackJAX and Stan, which are not ArviZ's default.
    return float(arviz.ess(chains, method=method, prob=(0.05, 0.95) if method == "tail" else None))


def median_tail(draws: np.ndarray) -> float:
    """For the axes (data set, chain, draw)."""
    return float(np.median([_ess(chains, "tail") for chains in draws[:DIAGNOSED]]))


def of_study(study: Any) -> float:
    """The same for the first replications of a study with one method and one functional."""
    from bvmjax.samplers.chains import CHAINS
    from bvmjax.study.device import Device
    from bvmjax.study.plan import plan
    from bvmjax.study.routing import Router
    from bvmjax.study.spec import overridden

    checked = overridden(study, theory_replications=0)
    count = min(checked.replications, DIAGNOSED)
    with (device := Device.default()).in_use():
        (task,) = plan(checked, device).tasks
        draws = Router(task, checked.seed, count, device, keep_draws=True)(range(count))["draws"]
    return median_tail(draws.reshape(count, CHAINS, -1))


def check_same_posteriors(name: str, first: np.ndarray, second: np.ndarray) -> None:
    """Stop unless two programs' means agree, on the data sets that both have taken."""
    pairs = list(zip(first[:DIAGNOSED], second, strict=False))
    squares = [
        (one.mean() - other.mean()) ** 2
        / sum(each.var() / _ess(each[None], "mean") for each in (one, other))
        for one, other in pairs
    ]
    # A rare chain misses a second mode, so the median decides.
    middle = (len(pairs) + 1) / 2
    if not np.median(squares) < stats.chi2.ppf(stats.beta.isf(_FALSE_ALARMS, middle, middle), 1):
        raise RuntimeError(f"{name}: the peer computes something else")
