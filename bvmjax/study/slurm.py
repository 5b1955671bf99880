"""Running a study's shards as a Slurm job array. Nothing here needs Slurm's accounting."""

import dataclasses
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import submitit
from pydantic import AfterValidator, BeforeValidator, Field

from bvmjax.study import extension, layout, process
from bvmjax.study.errors import StudyError
from bvmjax.study.fields import Table, Whole
from bvmjax.study.options import Options, seconds
from bvmjax.study.results import Results
from bvmjax.study.shares import MOST_SHARDS
from bvmjax.study.spec import Study, StudySource, located_in, overridden, validated
from bvmjax.study.user_code import Reference

_NAME = "bvmjax"
# A task is told 90 to 150 s before its time is up, and must have done something by then.
_LEAST_MINUTES = 5
_MOST_TIMEOUTS = 100
_POLL_SECONDS, _MOST_FAILED_POLLS = 10, 60
# The tasks' shards, and their requeueing, rest on these.
_RESERVED = {"array", "nodes", "ntasks", "ntasks-per-node", "signal", "no-requeue"}


def _minutes(duration: Any) -> int:
    if (minutes := math.ceil(seconds(duration, bare_unit="m") / 60)) < _LEAST_MINUTES:
        raise ValueError(f"must be at least {_LEAST_MINUTES} minutes, for a task to get work done")
    return minutes


def _one_line(text: str) -> str:
    if not (text and text.isprintable()):
        raise ValueError(f"must be one line of text, but is {text!r}")
    return text


def _option(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z-]*", name := name.removeprefix("--").replace("_", "-")):
        raise ValueError(f"{name!r} is not the long name of an option of sbatch")
    if name in _RESERVED:
        raise ValueError(f"bvmjax sets {name} itself; remove it")
    return name


Line = Annotated[str, AfterValidator(_one_line)]


class Resources(Table):
    """How many tasks there are, and what each asks for."""

    tasks: Annotated[Whole, Field(ge=1, le=MOST_SHARDS)] = 8
    time: Annotated[int, BeforeValidator(_minutes)] = 60
    partition: Line | None = None
    gpus: Annotated[Whole, Field(ge=0, le=64)] = 0
    cpus: Annotated[Whole, Field(ge=1, le=4096)] = 1
    memory: Line | None = None
    sbatch: dict[Annotated[str, AfterValidator(_option)], Line | bool | int] = Field({})


class _Task(submitit.helpers.Checkpointable):
    """Its folder is its checkpoint, so a requeued task starts as a new one does."""

    def __call__(self, study: Study, folder: Path, shard: tuple[int, int], device: str) -> None:
        process.configure(device)
        from bvmjax.study.runner import execute

        execute(study, study, folder, Options.of(shard, device), progress=False)


@dataclasses.dataclass(frozen=True)
class Submission:
    """A job array, and the folder with its script and logs."""

    job: str
    tasks: int
    logs: Path
    folder: Path
    study: Study

    def results(self) -> Results:
        """What its tasks have stored so far."""
        begun = (self.folder / layout.MANIFEST).exists()
        # The folder may still hold a smaller study, complete.
        if not begun or (results := Results(self.folder)).study.as_json != self.study.as_json:
            raise StudyError(f"no task of job {self.job} has begun the study; see {self.logs}")
        return results

    def wait(self) -> None:
        """Return once none of its tasks is queued or running, however they ended."""
        command, failures = ["squeue", "--noheader", "--all", "--format=%F"], 0
        while True:
            # Asked for a job that it has forgotten, squeue fails as if it were down.
            asked = subprocess.run(
                [*command, f"--user={os.getuid()}"], capture_output=True, text=True, check=False
            )
            if not asked.returncode and self.job not in asked.stdout.split():
                return
            if (failures := failures + 1 if asked.returncode else 0) > _MOST_FAILED_POLLS:
                raise StudyError(f"squeue fails, but the job may go on: {asked.stderr.strip()}")
            time.sleep(_POLL_SECONDS)


def _check_can_travel(study: Study, source: StudySource) -> None:
    """Find the mistakes that need no device now, and not after hours in the queue."""
    values = (value for entry in study.entries for value in entry.parameters.values())
    if any(isinstance(value, Reference) and value.given is not None for value in values):
        raise StudyError('a task cannot be handed a Python object; name yours as "module:name"')
    from bvmjax.study.device import Device
    from bvmjax.study.parts import Parts

    with located_in(source), Device.default().in_use():
        Parts(study)


def submit(
    study: StudySource,
    out: str | os.PathLike[str],
    *,
    replications: float | None = None,
    target_se: float | None = None,
    calibrate: bool | None = None,
    **resources: Any,
) -> Submission:
    """Submit a study to Slurm, with one task for each shard, and return at once.

    The `resources` are `tasks`, `time` (in minutes, or as in "2h"), `partition`, `gpus`, `cpus`,
    `memory`, and `sbatch`, a dictionary of further options.
    """
    checked = overridden(study, replications=replications, target_se=target_se, calibrate=calibrate)
    wanted: Resources = validated(Resources, resources)
    folder = Path(out).resolve()
    # submitit keeps pickles, which a folder of results never holds.
    logs = folder.parent / f"{folder.name}.slurm"
    if not str(logs).isprintable() or re.search(r"[%\\]", str(logs)):
        raise StudyError(f"{str(folder)!r}: Slurm would misread this path; use one without % or \\")
    extension.check_folder(folder, checked)
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise StudyError("Slurm's sbatch and srun are not on the path; elsewhere, use --shard I/N")
    _check_can_travel(checked, study)

    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(**_parameters(wanted))
    device = "gpu" if wanted.gpus else "auto" if wanted.sbatch else "cpu"
    try:
        with executor.batch():
            shards = ((number, wanted.tasks) for number in range(wanted.tasks))
            jobs = [executor.submit(_Task(), checked, folder, shard, device) for shard in shards]
    except submitit.core.utils.FailedJobError as error:
        raise StudyError(f"Slurm refused the job: {str(error).strip()}") from None
    return Submission(jobs[0].job_id.partition("_")[0], wanted.tasks, logs, folder, checked)


def _parameters(wanted: Resources) -> Mapping[str, Any]:
    further = {name: value for name, value in wanted.sbatch.items() if value is not False}
    return {
        "job_name": _NAME,
        "time": wanted.time,
        "partition": wanted.partition,
        "gres": f"gpu:{wanted.gpus}" if wanted.gpus else None,
        "cpus_per_task": wanted.cpus,
        # Slurm 22.05 to 23.02 does not pass it on from sbatch.
        "srun_args": [f"--cpus-per-task={wanted.cpus}"],
        "ntasks_per_node": 1,
        "mem": wanted.memory,
        "array_parallelism": wanted.tasks,
        "stderr_to_stdout": True,
        "wckey": None,
        "additional_parameters": {"requeue": True} | further,
    }
