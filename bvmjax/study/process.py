"""Settings for a process that is bvmjax's own: a command, or a task on a cluster.

JAX reads them when it is imported. What the user's environment sets is left as it is.
"""

import contextlib
import gc
import hashlib
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

_MOST_CACHED_BYTES = 2**30
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def processor() -> str:
    """A digest of the instructions that it has. A cluster's nodes share a home, but not those."""
    features = [platform.machine()]
    with contextlib.suppress(OSError):
        described = Path("/proc/cpuinfo").read_text()
        features += re.findall(r"^(?:flags|Features).*", described, re.MULTILINE)[:1]
    return hashlib.sha256(" ".join(features).encode()).hexdigest()[:12]


def _prune(cache: Path) -> None:
    """JAX's own limit takes a lock for each lookup, which shards would queue for."""
    entries = [(path, path.stat()) for path in cache.glob("*/*")]
    entries.sort(key=lambda entry: -max(entry[1].st_atime, entry[1].st_mtime))
    total = 0
    for path, status in entries:
        if (total := total + status.st_size) > _MOST_CACHED_BYTES:
            path.unlink()


def _mend_when_unreadable(folder: Path) -> None:
    """A killed process can leave half an entry, which JAX would warn of and never replace."""
    show = warnings.showwarning

    def mend(message: Warning | str, *details: Any, **more: Any) -> None:
        if match := _UNREADABLE.match(str(message)):
            # The warning names only the function.
            for path in folder.glob(f"{match[1]}-*-cache"):
                with contextlib.suppress(OSError):
                    path.unlink()
        else:
            show(message, *details, **more)

    warnings.showwarning = mend
    warnings.filterwarnings("always", _UNREADABLE.pattern)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")


def _cache_compiled_code() -> None:
    cache = platformdirs.user_cache_path("bvmjax", appauthor=False)
    folder = cache / processor()
    # Without a home to write to, each run compiles.
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        # Whoever can write here can run code as this user.
        cache.chmod(0o700)
        folder.mkdir(exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        _mend_when_unreadable(folder)
        _prune(cache)


def share_the_gpu() -> None:
    """Take its memory as it is needed, and leave the rest to other processes."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def configure(device: str = "auto") -> None:
    """Share the GPU, or leave it alone, and keep compiled code for later runs."""
    share_the_gpu()
    # Imports and tracing make millions of lasting objects, which each collection would walk.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    # XLA logs a false alarm for each entry on some Intel processors. Real errors are raised.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        _cache_compiled_code()
