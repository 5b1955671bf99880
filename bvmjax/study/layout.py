"""What a results folder holds. A change here is a change of format."""

import hashlib
import itertools
import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from bvmjax.study.errors import StudyError, located
from bvmjax.study.spec import Study, load_study

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
SUMMARY = "summary.csv"
SIZES = "size_posterior.csv"
ROWS = "rows"
THEORY_COLUMNS = ["efficient_estimate", "bvm_distance", "lipschitz_distance", "squared_error"]
AUGMENTATION_COLUMNS = [
    *("estimate", "estimate_se", "quadrature_error", "overflows"),
    *("log_bayes_factor", "log_bayes_factor_se"),
]
DELTA_COLUMNS = ["delta_mean", "delta_sd"]
# Smaller posterior probabilities of a size are not stored.
LEAST_SIZE_PROBABILITY = 1e-9


def end_column(end: str, level: float) -> str:
    """The column of the "lower" or "upper" end of the interval at a level."""
    return f"{end}_{level!r}"


def end_columns(levels: tuple[float, ...]) -> list[str]:
    """The columns of both ends at all levels."""
    return [end_column(end, level) for level in levels for end in ("lower", "upper")]


def row_schema(levels: tuple[float, ...]) -> pa.Schema:
    """The columns of a chunk, which has a row for each replication and functional.

    A chunk of format 1 ends at `divergences`, one of format 2 at `size_probabilities`, and one of
    format 3 at `squared_error`.
    """
    estimates = ["true_value", "mean", "sd", "probability_below", *end_columns(levels)]
    diagnostics = ["cdf_error", "ess_tail", "ess_bulk", "r_hat", "divergences"]
    return pa.schema(
        [
            *((name, pa.string()) for name in ("method", "functional")),
            *((name, pa.int64()) for name in ("n", "replication")),
            *((name, pa.string()) for name in ("first_sampler", "sampler")),
            ("attempts", pa.int64()),
            ("failed", pa.bool_()),
            *((name, pa.float64()) for name in estimates + diagnostics),
            *((name, pa.float64()) for name in ("gradients", "acceptance", "step_size", "size")),
            ("sizes", pa.list_(pa.int32())),
            ("size_probabilities", pa.list_(pa.float64())),
            *((name, pa.float64()) for name in THEORY_COLUMNS + AUGMENTATION_COLUMNS),
            *((name, pa.list_(pa.float64())) for name in DELTA_COLUMNS),
        ]
    )


def _cell_prefix(method: str, n: int) -> str:
    # A digest, because a user's name may hold anything that a file name may not.
    return f"n{n}-{hashlib.sha256(method.encode()).hexdigest()[:12]}"


def chunk_path(folder: Path, method: str, n: int, indices: range) -> Path:
    """The file for these replications of a cell."""
    name = f"{_cell_prefix(method, n)}-{indices.start:010d}-{indices.stop:010d}.parquet"
    return folder / ROWS / name


def stored_chunks(folder: Path, method: str, n: int) -> list[range]:
    """The replications of a cell that the folder holds, in order."""
    prefix = _cell_prefix(method, n)
    names = sorted(path.name for path in (folder / ROWS).glob(f"{prefix}-*"))
    matches = (re.fullmatch(rf"{prefix}-(\d{{10}})-(\d{{10}})\.parquet", name) for name in names)
    chunks = [range(int(match[1]), int(match[2])) for match in matches if match]
    for earlier, later in itertools.pairwise(chunks):
        if later.start < earlier.stop:
            raise StudyError(
                f"{chunk_path(folder, method, n, later)}: repeats replications of another file;"
                " move it out of the folder and run the study again"
            )
    return chunks


def read_manifest(folder: Path) -> tuple[dict[str, Any], Study]:
    """The manifest and the study in it."""
    path = folder / MANIFEST
    if not path.is_file():
        raise StudyError(f"{folder}: holds no {MANIFEST}; name a folder that `bvmjax run` wrote")
    with located(path):
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
            version, study = int(manifest["format_version"]), dict(manifest["study"])
        except (ValueError, KeyError, TypeError):
            raise StudyError("is damaged, or bvmjax did not write it; use another folder") from None
        if version > FORMAT_VERSION:
            raise StudyError(f"has format {version}, newer than {FORMAT_VERSION}; upgrade bvmjax")
        return manifest, load_study(study)
