"""A private Slurm of one node on 127.0.0.1, with no accounting. It ends with the tests."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.programs import wait_until

SETTINGS = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
# A requeued job waits until its old credential has expired.
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=1
JobRequeue=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=usual Nodes=node Default=YES
PartitionName=spare Nodes=node PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def located(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    return path or pytest.fail(f"{name} is missing; install slurmctld slurmd slurm-client munge")


@contextlib.contextmanager
def daemon(name, *arguments):
    with subprocess.Popen([located(name), *arguments]) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def cluster():
    with contextlib.ExitStack() as running:
        # A socket's path must be short.
        home = Path(running.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        ports = {"controller_port": free_port(), "node_port": free_port()}
        settings = SETTINGS.format(home=home, user=getpass.getuser(), **ports)
        (home / "slurm.conf").write_text(settings)
        patch = running.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))

        subprocess.run([located("mungekey"), f"--keyfile={home}/munge.key"], check=True)
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        # Only this user can reach its socket, which munged would refuse without --force.
        munge = daemon("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        running.enter_context(munge)
        wait_until((home / "munge.socket").exists, patience=60)
        running.enter_context(daemon("slurmctld", "-D"))
        running.enter_context(daemon("slurmd", "-D", "-N", "node"))
        wait_until(lambda: slurm("sinfo", "-h", "-p", "usual", "-o", "%T") == "idle", patience=60)
        yield
        slurm("scancel", "--me")
        wait_until(lambda: not slurm("squeue", "--noheader"), patience=60)
