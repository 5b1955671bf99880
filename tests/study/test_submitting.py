"""What is refused before Slurm is asked. `tests/cluster` asks a real one."""

import pytest

import bvmjax
from tests.studies import run, white_noise


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"tasks": 0}, "tasks: must be greater"),
        ({"time": "2m"}, "time: must be at least 5 minutes"),
        ({"time": "soon"}, "time: must be a time such as"),
        ({"partition": "a\nrm -r ~"}, "partition: must be one line"),
        ({"sbatch": {"comment": "a\nrm -r ~"}}, "must be one line"),
        ({"sbatch": {"a b": "c"}}, "is not the long name of an option"),
        ({"sbatch": {"--array": "0-3"}}, "bvmjax sets array itself"),
        ({"gpu": 1}, "did you mean 'gpus'"),
    ],
)
def test_bad_resources_are_refused(resources, message, tmp_path):
    with pytest.raises(bvmjax.StudyError, match=message):
        bvmjax.submit(white_noise(), tmp_path / "out", **resources)
    assert not list(tmp_path.iterdir())


def test_without_slurm_the_error_points_to_shards(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(bvmjax.StudyError, match="not on the path; elsewhere, use --shard"):
        bvmjax.submit(white_noise(), tmp_path / "out")


def test_mistakes_are_found_before_the_queue(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.delattr("submitit.SlurmExecutor")
    run(white_noise(), tmp_path / "taken", shard="0/9")
    for study, name, message in [
        (white_noise(seed=2), "taken", "holds a different study"),
        (white_noise(), "100%", "Slurm would misread this path"),
        (white_noise(truth={"kind": "power_sequence", "decay": 0.5}), "out", "is infinite"),
        (white_noise(functionals={"own": lambda f: 0.0}), "out", 'name yours as "module:name"'),
    ]:
        with pytest.raises(bvmjax.StudyError, match=message):
            bvmjax.submit(study, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
