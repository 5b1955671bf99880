"""What the commands have in common."""

import os
from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bar.")]


def share_the_gpu() -> None:
    """Take its memory as it is needed, and leave the rest to other processes."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
