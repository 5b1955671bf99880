"""What a results folder holds. A change here is a change of format."""

import hashlib
import json
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from bvmjax.study.errors import StudyError, located
from bvmjax.study.spec import Study, load_study

FORMAT_VERSION = 5
MANIFEST = "manifest.json"
SUMMARY = "summary.csv"
SIZES = "size_posterior.csv"
ROWS = "rows"
SET_ASIDE = "set_aside"
THEORY_COLUMNS = ["efficient_estimate", "bvm_distance", "lipschitz_distance", "squared_error"]
AUGMENTATION_COLUMNS = [
    *("estimate", "estimate_se", "quadrature_error", "overflows"),
    *("log_bayes_factor", "log_bayes_factor_se"),
]
DELTA_COLUMNS = ["delta_mean", "delta_sd"]
TABLE_COLUMNS = ["scaled_points", "scaled_scores"]
# So many replications of a cell keep a table of their posterior, for figures.
TABLED_REPLICATIONS = 20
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

    A chunk of format 1 ends at `divergences`, one of format 2 at `size_probabilities`, one of
    format 3 at `squared_error`, and one of format 4 at `delta_sd`.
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
            *((name, pa.list_(pa.float64())) for name in DELTA_COLUMNS + TABLE_COLUMNS),
        ]
    )


def cell_prefix(method: str, n: int) -> str:
    """How the names of a cell's files begin."""
    # A digest, because a user's name may hold anything that a file name may not.
    return f"n{n}-{hashlib.sha256(method.encode()).hexdigest()[:12]}"


class Chunk(NamedTuple):
    """A file of rows, as its name describes it. Before format 5 a name has no checksum."""

    prefix: str
    indices: range
    checksum: str = ""

    @classmethod
    def named(cls, name: str) -> "Chunk | None":
        """The chunk with this file name, if it is one."""
        match = re.fullmatch(r"(n\d+-\w{12})-(\d{10})-(\d{10})(?:-(\w{8}))?\.parquet", name)
        return match and cls(match[1], range(int(match[2]), int(match[3])), match[4] or "")

    @property
    def _stem(self) -> str:
        return f"{self.prefix}-{self.indices.start:010d}-{self.indices.stop:010d}"

    @property
    def name(self) -> str:
        """Of its file."""
        return f"{self._stem}-{self.checksum}.parquet" if self.checksum else f"{self._stem}.parquet"

    def holding(self, content: bytes) -> "Chunk":
        """With the checksum of this content. It covers the name too, so a renamed file fails."""
        return self._replace(checksum=f"{zlib.crc32(content, zlib.crc32(self._stem.encode())):08x}")


def stored_study(manifest: dict[str, Any]) -> Study:
    """With the defaults of keys that its format lacked."""
    return load_study(manifest["study"])


def read_manifest(folder: Path) -> tuple[dict[str, Any], Study]:
    """The manifest and the study in it."""
    path = folder / MANIFEST
    if not path.is_file():
        raise StudyError(f"{folder}: holds no {MANIFEST}; name a folder that `bvmjax run` wrote")
    with located(path):
        try:
            manifest = json.loads(path.read_text(encoding="utf-8"))
            # Nothing else is presumed of a newer format.
            if (version := int(manifest["format_version"])) <= FORMAT_VERSION:
                dict(manifest["study"]), dict(manifest["sizes"]), dict(manifest["timings"])
        except (ValueError, KeyError, TypeError):
            raise StudyError("is damaged, or bvmjax did not write it; use another folder") from None
        if version > FORMAT_VERSION:
            raise StudyError(f"has format {version}, newer than {FORMAT_VERSION}; upgrade bvmjax")
        return manifest, stored_study(manifest)
