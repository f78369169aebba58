"""A real Slurm on this machine, as two nodes. Its GPUs are names only, with nothing behind them."""

import contextlib
import os
import socket

from tests.deploy.programs import attempt, environment, require_private_network, run, running
from tests.waiting import eventually

NODES = ("node1", "node2")
SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=node[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17002] \
    CPUs=16 RealMemory=64000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@contextlib.contextmanager
def slurm(folder):
    """Gives the environment in which Slurm's commands find it."""
    require_private_network()
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(SETTINGS.format(host=host, folder=folder))
    for gpu in range(2):
        (folder / f"gpu{gpu}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
    env = environment(SLURM_CONF=folder / "slurm.conf")
    run("mungekey", "--create", "--keyfile", folder / "munge.key")
    files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
    with contextlib.ExitStack() as stack:
        stack.enter_context(running("munged", "--foreground", *munge))
        eventually((folder / "munge.socket").exists, 30)
        stack.enter_context(running("slurmctld", "-D", env=env))
        for node in NODES:
            stack.enter_context(running("slurmd", "-D", "-N", node, env=env))
        eventually(lambda: attempt("sinfo", "-ho", "%T %D", env=env).stdout == "idle 2\n", 60)
        yield env
