"""On one CPU core: what the theory adds to a study, a user's model, and a large expansion."""

import functools
import statistics
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import bvmjax
from experiments import effective_sizes
from experiments.benchmark import REPEATS, looped, rate_of, start, time_command, write
from experiments.workloads import CONFIGS, Study, config, entropy, measure, squared_norm, timed

OFF = "theory_replications = 0\n"


def command_overhead(name: str, replications: int) -> dict[str, Any]:
    """Whole commands, with and without the theory in turn."""
    pairs = [
        [time_command(name, replications, prefix)["command_seconds"] for prefix in ("", OFF)]
        for _ in range(REPEATS)
    ]
    on, off = map(statistics.median, zip(*pairs, strict=True))
    print(f"{name}, whole command: {on:.1f} s against {off:.1f} s, {on / off - 1:+.0%}")
    return {"study": name, "replications": replications, "with": on, "without": off}


def compiled_overhead(name: str, study: Study, replications: int) -> dict[str, Any]:
    """The same once compiled."""
    on, off = (
        measure(study | changes, replications, REPEATS)["seconds"]
        for changes in ({}, tomllib.loads(OFF))
    )
    print(
        f"{name}, {replications} replications: {on:.3f} s against {off:.3f} s, {on / off - 1:+.0%}"
    )
    return {"study": name, "replications": replications, "with": on, "without": off}


def own_model(n: int, replications: int) -> dict[str, Any]:
    """`configs/own_model.toml` beside NumPyro, in tail effective draws per second."""
    from experiments import numpyro_peers

    study = bvmjax.load_study(CONFIGS / "own_model.toml")
    # Its module is run afresh, and so compiled afresh, each time; the manifest has that apart.
    study = study.model_copy(update={"n": (n,), "replications": replications})
    with tempfile.TemporaryDirectory() as folder:
        results = bvmjax.run(study, folder, progress=False)
        ours, timings = results.summary().iloc[0].to_dict(), results.manifest["timings"]
    (peer := numpyro_peers.weibull(n))(0)
    name = f"own model at n = {n}, NumPyro"
    theirs, _ = rate_of(name, lambda: looped(peer, 2.0), ours)
    rate = effective_sizes.of_study(study) * replications / timings["run_seconds"]
    print(f"own model at n = {n}: {rate:.0f} per second, NumPyro {theirs:.0f}, {timings}")
    return {"n": n, "rate": rate, "peer_rate": theirs, **timings}


def expansion(size: int) -> dict[str, Any]:
    """The influence function of the negative entropy, and the second-order operator on it."""
    import jax

    def expanded(density: Any) -> jax.Array:
        geometry = bvmjax.models.Density().geometry(density, 1e6)
        entropy = bvmjax.theory.expand(geometry, bvmjax.functionals.NegativeEntropy(), order=2)
        return entropy.second_order(entropy.influence)

    with jax.enable_x64(True):
        density = bvmjax.truths.SineDensity(1.0).project(size)
        compiled = jax.jit(expanded).lower(density).compile()
        seconds, _ = timed(lambda: compiled(density).block_until_ready(), 9)
    megabytes = compiled.memory_analysis().temp_size_in_bytes / 1e6
    print(f"expansion on {size:,} bins: {1e3 * seconds:.1f} ms, {megabytes:.1f} MB")
    return {"size": size, "seconds": seconds, "megabytes": megabytes}


def main() -> None:
    out: Path = start(__doc__)
    commands = [command_overhead(name, 2000) for name in ("workload_b_exact", "workload_c")]
    studies = {name: config(name) for name in ("workload_b_exact", "workload_c")}
    small = {"A at n = 20": squared_norm(20), "B at n = 100, 10 bins": entropy(100, 10)}
    compiled = [compiled_overhead(name, study, 2000) for name, study in (studies | small).items()]
    compiled += [compiled_overhead(name, study, 20_000) for name, study in small.items()]
    own = list(map(functools.partial(own_model, replications=400), (50, 5000)))
    expansions = list(map(expansion, (10**5, 10**6)))
    write(out, {"commands": commands, "compiled": compiled, "own": own, "expansions": expansions})


if __name__ == "__main__":
    main()
