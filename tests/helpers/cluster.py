"""A real SLURM on loopback. `make test-cluster` runs it as root, with a network and mounts of its own."""

import contextlib
import os
import subprocess

from jobs import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
CredType=cred/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
KillWait=2
MinJobAge=3600
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CPUs=2 RealMemory=32000
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6822 CPUs=2 RealMemory=32000
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def cluster(folder):
    """One machine plays both of its nodes."""
    # The plugin clears SLURM_CONF from a job's environment, so the usual place is mounted over.
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    subprocess.run(["mount", "--bind", folder, "/etc/slurm"], check=True)
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    places = [f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file", "log-file")]
    with contextlib.ExitStack() as running, (folder / "daemons.log").open("w") as log:

        def start(*command):
            daemon = subprocess.Popen(command, stdout=log, stderr=log)
            running.callback(daemon.wait)
            running.callback(daemon.terminate)

        start("munged", "--foreground", "--force", f"--key-file={folder}/key", *places)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: slurm("sinfo", "--Node", "--noheader", "--format=%T").split() == ["idle"] * 2, 60)
        running.callback(slurm, "scancel", "--partition=all")
        yield
