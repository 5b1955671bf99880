"""Running the program as a user does."""

import os
import subprocess
import sys
import time

PROGRAM = [sys.executable, "-m", "bvmjax"]
# At the smaller n, some replications fall back to draws.
MIXED_STUDY = """
seed = 5
replications = 3000
n = [1e3, 1e5]
model = { kind = "density" }
truth = { kind = "linear_density", slope = 1 }
functionals.entropy = { kind = "negative_entropy" }
functionals.mean = { kind = "moment", order = 1 }
methods.coarse.prior = { kind = "histogram", size = 5 }
"""
QUICK_STUDY = """
seed = 3
replications = 200
n = 1e4
model = { kind = "white_noise" }
truth = { kind = "power_sequence", decay = 1 }
functionals.norm = { kind = "squared_norm" }

[methods.recentred]
prior = { kind = "gaussian_sieve", decay = 0.25, size = { power = 1, log_power = -1 } }
correction = "recentre"
"""


def start(command, environment=None, **options):
    """A command, given as one string or as its words."""
    words = command.split() if isinstance(command, str) else command
    # A command that a test ran within this process may have set it.
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = inherited | (environment or {})
    return subprocess.Popen([*PROGRAM, *words], env=env, **pipes, **options)


def finish(process):
    with process:
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def program(command, environment=None, **options):
    return finish(start(command, environment, **options))


def wait_until(condition, patience=600):
    """The patience only keeps a broken test from hanging."""
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
