"""The command line. Heavy imports wait until a command needs them."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import bvmjax
from bvmjax.cli import fits
from bvmjax.cli.shared import Out, Quiet, share_the_gpu

app = typer.Typer(
    help="Find out whether a credible interval for a functional covers the truth.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(fits.app, name="fit")


StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")]
Replications = Annotated[
    float | None, typer.Option(metavar="N", help="Override the study file's number.")
]


def _before_jax(study: Path) -> None:
    bvmjax.load_study(study)  # A mistake in the file is reported before JAX loads.
    share_the_gpu()


def _run(study: Path, out: Path, replications: float | None, quiet: bool, calibrate: bool) -> None:
    _before_jax(study)
    try:
        from bvmjax.study.runner import run_and_summarise

        results, table = run_and_summarise(study, out, replications, not quiet, calibrate)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command again to resume.", err=True)
        raise typer.Exit(130) from None
    if results.study.calibrate:
        bvmjax.print_calibration(tests := results.calibration())
        raise typer.Exit(0 if tests["passed"].all() else 1)
    bvmjax.print_summary(table)


@app.command()
def run(
    study: StudyFile, out: Out, replications: Replications = None, quiet: Quiet = False
) -> None:
    """Run a study and print its coverage table. The same command resumes it."""
    _run(study, out, replications, quiet, calibrate=False)


@app.command()
def calibrate(
    study: StudyFile, out: Out, replications: Replications = None, quiet: Quiet = False
) -> None:
    """Test a study's samplers on truths that are drawn from its priors."""
    _run(study, out, replications, quiet, calibrate=True)


@app.command()
def explain(study: StudyFile) -> None:
    """Print a study's predicted coverage and the paper's conditions, without running it."""
    _before_jax(study)
    bvmjax.print_explanation(bvmjax.explain(study))


@app.command()
def summary(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results.")],
    level: Annotated[
        list[float] | None, typer.Option(help="A level other than the study's. May be repeated.")
    ] = None,
    interval: Annotated[
        str | None, typer.Option(help="equal_tailed, lower or upper, for every method.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print every column, as CSV.")] = False,
) -> None:
    """Print the coverage table of stored results, at any level."""
    from bvmjax.study.summary import as_csv

    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", UserWarning)
        table = bvmjax.Results(folder).summary(level, interval)
    if csv:
        typer.echo(as_csv(table), nl=False)
    else:
        bvmjax.print_summary(table)
    for notice in notices:
        typer.echo(f"warning: {notice.message}", err=True)


def main() -> None:
    """Run the program. Bad input ends it with status 2 and a short message."""
    try:
        app(prog_name="bvmjax")
    except (bvmjax.StudyError, OSError) as error:
        for line in str(error).splitlines():
            typer.echo(f"error: {line}", err=True)
        sys.exit(2)
