"""`bvmjax fit`."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import bvmjax
from bvmjax.cli.shared import Out, Quiet
from bvmjax.study import process

app = typer.Typer(help="Fit your own data.", no_args_is_help=True, rich_markup_mode=None)

Column = Annotated[str, Option(metavar="NAME", help="The column to fit.")]


def _run(
    fitter: Callable[..., Any],
    *,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Parquet or Excel file.")
    ],
    out: Out,
    check: Annotated[
        bool, Option("--check", help="Measure the coverage on simulated data like these.")
    ] = False,
    replications: Annotated[
        int | None, Option(metavar="N", help="Check on so many data sets, not 200.")
    ] = None,
    level: Annotated[float, Option(help="That of the intervals.")] = 0.95,
    draws: Annotated[int | None, Option(metavar="N", help="Of all chains; usually 4,000.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Of the random numbers.")] = 1,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier fit in the folder.")
    ] = False,
    quiet: Quiet = False,
    separator: Annotated[str | None, Option(help="Between cells: a character, or tab.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, Option(help="Of a text file that is not Unicode.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="Of a workbook.")] = None,
    header_row: Annotated[int | None, Option(metavar="N", help="Counted from 1.")] = None,
    missing: Annotated[
        list[str] | None, Option(help="A further text for a missing value. May be repeated.")
    ] = None,
    skip_blank_rows: Annotated[
        bool, Option("--skip-blank-rows", help="In a file with one column, they are no values.")
    ] = False,
) -> None:
    process.configure()
    from bvmjax.fit import folder
    from bvmjax.fit.settings import Settings

    data = bvmjax.fit.DataFile(
        file, separator, decimal, encoding, sheet, header_row, missing or (), skip_blank_rows
    )
    Settings.of(level=level, draws=draws, seed=seed, replications=replications)
    folder.check(out, overwrite, [file])
    with warnings.catch_warnings():
        # The report says so itself.
        warnings.simplefilter("ignore", bvmjax.fit.ConvergenceWarning)
        fit = fitter(data, level=level, draws=draws, seed=seed)
    fit.save(out, overwrite)
    typer.echo(report := str(fit), nl=False)
    if not fit.converged:
        typer.echo("error: the fit did not converge", err=True)
        raise typer.Exit(1)
    if check or replications:
        fit.check(replications, progress=not quiet)
        fit.save(out, overwrite=True)
        typer.echo(str(fit).removeprefix(report), nl=False)


def _command(make: Callable[..., Callable]) -> None:
    """`make` turns a command's own options into its fit. It gains those of `_run`."""
    own, shared = (inspect.signature(each).parameters for each in (make, _run))

    @functools.wraps(make)
    def command(**given: Any) -> None:
        _run(make(**{name: given.pop(name) for name in own}), **given)

    parameters = [*own.values(), *list(shared.values())[1:]]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command()(command)


@_command
def regression(
    formula: Annotated[str, Option(help='As in "y ~ x + log(z) + C(group)".')],
    interest: Annotated[
        list[str] | None,
        Option(metavar="x,...", help="The coefficients to protect; usually all but factors'."),
    ] = None,
    scale: Annotated[
        str | None, Option(metavar="FORMULA", help="The terms of the errors' log scale, or 1.")
    ] = None,
    family: Annotated[str, Option(help="student_t, or weibull for a log mean.")] = "student_t",
    predict: Annotated[Path | None, Option(metavar="FILE", help="New rows to predict.")] = None,
) -> Callable:
    """Baseline, augmented and frequentist estimates of a regression, side by side."""

    def fit(data: Any, **settings: Any) -> Any:
        new = predict and dataclasses.replace(data, path=predict, sheet=None, header_row=None)
        return bvmjax.fit.regression(
            data, formula, interest=interest, scale=scale, family=family, predict=new, **settings
        )

    return fit


@_command
def density(
    column: Column,
    support: Annotated[
        tuple[float, float], Option(metavar="LOW HIGH", help="Where values can lie.")
    ],
    functional: Annotated[
        list[str] | None, Option(help='As in variance or "cdf(at=2)". May be repeated.')
    ] = None,
    prior: Annotated[
        str, Option(help='As in histogram, "histogram(rate=10)" or brownian.')
    ] = "spline",
) -> Callable:
    """Functionals of a column's density, in its own units."""
    return lambda data, **settings: bvmjax.fit.density(
        data, column, support=support, functionals=functional, prior=prior, **settings
    )


@_command
def autoregression(column: Column) -> Callable:
    """The map from each value of a series to the next, and its weighted norm."""
    return lambda data, **settings: bvmjax.fit.autoregression(data, column, **settings)
