"""The command line. Heavy imports wait until a command needs them."""

import importlib.resources
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

import bvmjax
from bvmjax.cli import fits, runs
from bvmjax.cli.shared import Device, StudyFile, warnings_printed
from bvmjax.study import process

app = typer.Typer(
    help="Find out whether a credible interval for a functional covers the truth.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(fits.app, name="fit")
app.command("run", help="Run a study and print its coverage table. The same command resumes it.")(
    runs.command(calibrate=False)
)
app.command("calibrate", help="Test a study's samplers on truths that are drawn from its priors.")(
    runs.command(calibrate=True)
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results.")]


@app.command()
def init(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The file to write.")] = Path(
        "study.toml"
    ),
) -> None:
    """Write a commented study file to start from."""
    starter = (importlib.resources.files(__package__) / "starter.toml").read_bytes()
    try:
        with study.open("xb") as file:
            file.write(starter)
    except FileExistsError:
        raise bvmjax.StudyError(f"{study}: exists already; name another file") from None
    typer.echo(f"Wrote {study}. Next: bvmjax run {shlex.quote(str(study))} --out results/first")


@app.command()
def explain(study: StudyFile) -> None:
    """Print a study's predicted coverage and the paper's conditions, without running it."""
    bvmjax.load_study(study)  # A mistake in the file is reported before JAX loads.
    process.configure()
    bvmjax.print_explanation(bvmjax.explain(study))


@app.command()
def summary(
    folder: Folder,
    level: Annotated[
        list[float] | None, typer.Option(help="A level other than the study's. May be repeated.")
    ] = None,
    interval: Annotated[
        str | None, typer.Option(help="equal_tailed, lower or upper, for every method.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print every column, as CSV.")] = False,
    gaps: Annotated[
        bool, typer.Option("--gaps", help="Print only the missing replications, as CSV.")
    ] = False,
) -> None:
    """Print the coverage table of stored results, at any level, and what is missing."""
    from bvmjax.study.summary import as_csv

    results = bvmjax.Results(folder)
    with warnings_printed():
        if gaps or csv:
            typer.echo(
                as_csv(results.gaps() if gaps else results.summary(level, interval)), nl=False
            )
        else:
            target = None if level or interval else results.study.target_se
            bvmjax.print_summary(results.summary(level, interval), target)


@app.command()
def report(
    folder: Folder,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Usually the subfolder `report`.")
    ] = None,
    n: Annotated[
        float | None,
        typer.Option("--n", metavar="N", help="Of the single intervals; usually the largest."),
    ] = None,
    level: Annotated[float | None, typer.Option(help="Usually the study's first.")] = None,
) -> None:
    """Write one HTML page on stored results, with its figures and tables as files."""
    results = bvmjax.Results(folder)  # A wrong folder is reported before Matplotlib loads.
    with warnings_printed():
        path = bvmjax.write_report(results, out, n=n, level=level)
        typer.echo(f"Wrote {path}, with `figures` and `tables` beside it.")


@app.command()
def replay(
    folder: Folder,
    replication: Annotated[
        int | None, typer.Option(metavar="I", help="Counted from 0; usually the first that failed.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="If there are several.")
    ] = None,
    n: Annotated[
        float | None, typer.Option("--n", metavar="N", help="If there are several.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write its data, draws and diagnostics here.")
    ] = None,
    parameters: Annotated[
        bool, typer.Option("--parameters", help="Write draws of the whole parameter too.")
    ] = False,
    study: Annotated[
        Path | None, typer.Option(metavar="STUDY.toml", help="If it has objects of yours.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Run one replication again, for its data, draws and diagnostics."""
    from bvmjax.study.options import device_kind

    if parameters and out is None:
        raise bvmjax.StudyError("--parameters needs a folder to write to; add --out DIR")
    process.configure(device_kind(device))
    from bvmjax.report.replay import print_replay
    from bvmjax.study import replays

    if out is not None:
        replays.check_free(out)
    again = bvmjax.replay(folder, replication, method=method, n=n, study=study, device=device)
    print_replay(again.diagnostics, again.rows, again.stored)
    if out is None:
        typer.echo("--out DIR writes its data and draws.")
        return
    again.save(out)
    if parameters:
        bvmjax.to_datatree(again.sample()).to_netcdf(out / replays.FILES[-1], engine="h5netcdf")
    typer.echo(f"Wrote {', '.join(replays.FILES[: 3 + parameters])} to {out}.")


def main() -> None:
    """Run the program. Bad input ends it with status 2 and a short message."""
    try:
        app(prog_name="bvmjax")
    except (bvmjax.StudyError, OSError) as error:
        for line in str(error).splitlines():
            typer.echo(f"error: {line}", err=True)
        sys.exit(2)
