"""`bvmjax run` and `bvmjax calibrate`."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import bvmjax
from bvmjax.cli.shared import Device, Out, Quiet, StudyFile, warnings_printed
from bvmjax.study import process
from bvmjax.study.errors import StudyError

if TYPE_CHECKING:
    import pandas as pd

UNFINISHED = 3


def _for_slurm(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"With --slurm: {text}")


@contextlib.contextmanager
def _stopping_gently() -> Iterator[None]:
    """Ctrl-C and SIGTERM let the chunks under way be written. A second one waits for nothing."""
    status = 128 + signal.SIGINT

    def leave(number: int, _: object) -> None:
        # The progress bar hides the cursor.
        os.write(2, b"\x1b[?25h\n" * os.isatty(2))
        os._exit(128 + number)

    def stop(number: int, _: object) -> None:
        nonlocal status
        status = 128 + number
        for each in signals:
            signal.signal(each, leave)
        os.write(2, b"\nStopping once the work under way is written. Ctrl-C now stops at once.\n")
        raise KeyboardInterrupt

    # A shell's background jobs are meant to ignore Ctrl-C.
    signals = [s for s in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(s) != signal.SIG_IGN]
    for each in signals:
        signal.signal(each, stop)
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command again to resume.", err=True)
        raise typer.Exit(status) from None


def _print_results(
    results: "bvmjax.Results", summary: "pd.DataFrame | None", complete: bool = True
) -> None:
    """End with a status that says whether the study is complete, and its tests passed."""
    with warnings_printed():
        if results.study.calibrate and not results.missing:
            bvmjax.print_calibration(tests := results.calibration())
            raise typer.Exit(0 if tests["passed"].all() else 1)
        summary = results.summary() if summary is None else summary
        bvmjax.print_summary(summary, results.study.target_se)
    raise typer.Exit(0 if complete and not summary["missing"].any() else UNFINISHED)


def _submit(study: Path, out: Path, wait: bool = False, **keys: Any) -> None:
    pairs = (text.partition("=") for text in keys.pop("sbatch", []))
    further = {name: value if equals else True for name, equals, value in pairs}
    # Tasks inherit the environment, so the rest of `configure` is left to each node.
    process.share_the_gpu()
    submission = bvmjax.submit(study, out, sbatch=further, **keys)
    typer.echo(
        f"Submitted job {submission.job}, with {submission.tasks} task"
        f"{'s' * (submission.tasks > 1)}. The logs are in {submission.logs}."
    )
    if not wait:
        typer.echo("Once a task has started, `bvmjax summary` shows how far the study is.")
        return
    try:
        submission.wait()
    except KeyboardInterrupt:
        typer.echo(f"The job goes on; `scancel {submission.job}` stops it.", err=True)
        raise typer.Exit(130) from None
    _print_results(submission.results(), None)


def command(calibrate: bool) -> Callable:
    """Both commands have the same options."""

    def run(
        study: StudyFile,
        out: Out,
        replications: Annotated[
            float | None, Option(metavar="N", help="Override the study file's number.")
        ] = None,
        target_se: Annotated[
            float | None,
            Option(metavar="SE", help="End a cell once its coverage has this standard error."),
        ] = None,
        time_limit: Annotated[
            str | None, Option(metavar="TIME", help="Begin no chunk after it, as in 90s or 2h.")
        ] = None,
        device: Device = "auto",
        shard: Annotated[
            str | None, Option(metavar="I/N", help="Do the I-th of N parts, counted from 0.")
        ] = None,
        quiet: Quiet = False,
        slurm: Annotated[bool, Option("--slurm", help="Submit the shards as a job array.")] = False,
        tasks: Annotated[int | None, _for_slurm("N", "how many shards; usually 8.")] = None,
        partition: Annotated[str | None, _for_slurm("NAME", "where they run.")] = None,
        time: Annotated[
            str | None, _for_slurm("TIME", "after which a task is requeued; usually 1h.")
        ] = None,
        gpus: Annotated[int | None, _for_slurm("N", "for each task; usually none.")] = None,
        cpus: Annotated[int | None, _for_slurm("N", "cores for each task; usually 1.")] = None,
        memory: Annotated[str | None, _for_slurm("SIZE", "for each task, as in 8G.")] = None,
        sbatch: Annotated[
            list[str] | None, _for_slurm("KEY=VALUE", "another option. May be repeated.")
        ] = None,
        wait: Annotated[
            bool, Option("--wait", help="With --slurm: wait, and print the results.")
        ] = False,
    ) -> None:
        from bvmjax.study.options import Options
        from bvmjax.study.spec import overridden

        # Mistakes in the file and the options are reported before JAX loads.
        options = Options.of(shard, device, time_limit)
        keys: dict[str, Any] = {
            "replications": replications,
            "target_se": target_se,
            "calibrate": calibrate or None,
        }
        checked = overridden(study, **keys)
        cluster: dict[str, Any] = {
            "tasks": tasks,
            "partition": partition,
            "time": time,
            "gpus": gpus,
        }
        cluster |= {"cpus": cpus, "memory": memory, "sbatch": sbatch, "wait": wait or None}
        given = {name: value for name, value in cluster.items() if value is not None}
        if slurm:
            if shard or time_limit or options.device != "auto":
                raise StudyError(
                    "--shard, --time-limit and --device are for a run on this machine;"
                    " with --slurm, use --tasks, --time and --gpus"
                )
            return _submit(study, out, **given | keys)
        if given:
            raise StudyError(f"--{next(iter(given))} is for a cluster; add --slurm, or remove it")

        process.configure(options.device)
        with _stopping_gently():
            from bvmjax.study.runner import execute

            results, summary, finished = execute(checked, study, out, options, not quiet)
            if summary is None and options.shard.total > 1:
                state = "is done" if finished else "has reached its time limit"
                typer.echo(f"Shard {options.shard} {state}, and the study is unfinished.")
                raise typer.Exit(0 if finished else UNFINISHED)
            if not finished:
                typer.echo("The time limit is reached. The same command resumes.", err=True)
            return _print_results(results, summary, finished)

    return run
