"""What the commands have in common."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bar.")]
Device = Annotated[
    str, typer.Option(metavar="KIND", help="cpu, gpu, or auto for the GPUs if there are any.")
]


@contextlib.contextmanager
def warnings_printed() -> Iterator[None]:
    """Each as one line, after whatever the block prints."""
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        finally:
            for notice in notices:
                typer.echo(f"warning: {notice.message}", err=True)
