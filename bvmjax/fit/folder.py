"""The folder that a fit is written to."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from bvmjax.study.errors import StudyError

FORMAT = 1
FILES = (
    "fit.json",
    "estimates.csv",
    "report.txt",
    "draws.nc",
    "baseline_draws.nc",
    "nuisance.csv",
    "curve.csv",
    "predictions.csv",
    "check.csv",
    "posterior.png",
    "curve.png",
)


def check(folder: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder in which a fit would fail, or would replace something unasked."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise StudyError(f"{nearest}: is a file, where the results need a folder")
    if not os.access(nearest, os.W_OK):
        raise StudyError(f"{nearest}: may not be written to; choose another folder")
    if nearest != folder:
        return
    if not overwrite and any(folder.iterdir()):
        raise StudyError(f"{folder}: is not empty; choose another folder, or add --overwrite")
    own = [folder / name for name in FILES if (folder / name).exists()]
    for path in inputs:
        if path.exists() and any(map(path.samefile, own)):
            raise StudyError(f"{path}: the results would replace this input; choose another folder")
    if own and not (folder / "fit.json").exists():
        raise StudyError(f"{own[0]}: was not written by a fit; move it, or choose another folder")


def write(folder: Path, writers: Mapping[str, Callable[[Path], object]]) -> None:
    """An earlier fit's files go only once all new ones are complete. Other files stay."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
        for name, writer in writers.items():
            writer(Path(scratch, name))
        for name in FILES:
            if name in writers:
                Path(scratch, name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
