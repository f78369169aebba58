"""`make test-slurm`."""

import re
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.programs import ROOT, attempt, run, text_of, undisturbed_model, write_job
from tests.deploy.slurm import slurm
from tests.waiting import eventually

pytestmark = pytest.mark.deployment

RECIPES = ROOT / "deploy" / "slurm"
CPU_WORKERS = "dask worker --nworkers 2 --nthreads 1"


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # munge refuses a socket that not everyone can reach
        with slurm(Path(folder)) as env:
            yield env | {"INTERFACE": "lo", "DEPLOY": str(ROOT / "deploy")}


@pytest.fixture
def env(cluster):
    yield cluster
    run("scancel", "--me", env=cluster)
    eventually(lambda: not run("squeue", "--noheader", env=cluster))


class Batch:
    def __init__(self, job, env, *options, worker=CPU_WORKERS):
        self.env = env | {"WORKER": worker}
        submit = ["sbatch", "--parsable", "--gpus-per-node=2", *options, RECIPES / "train.sbatch"]
        self.number = run(*submit, job, env=self.env, cwd=job.parent).strip()
        self.log = job.with_name(f"slurm-{self.number}.out")

    def field(self, name):
        shown = run("scontrol", "show", "job", self.number, env=self.env)
        return re.search(rf"\b{name}=(\S+)", shown)[1]

    def wait_for_line(self, pattern):
        def seen():
            ended = self.field("JobState") in ("FAILED", "COMPLETED")
            found = re.search(pattern, text_of(self.log), re.DOTALL)
            assert found or not ended, text_of(self.log)
            return found

        eventually(seen)

    def start_again(self):
        """Without the two minutes for which Slurm holds a requeued job back."""
        eventually(lambda: self.field("JobState") == "PENDING")
        run("scontrol", "update", f"JobId={self.number}", "StartTime=now", env=self.env)

    def outcome(self):
        eventually(lambda: self.field("JobState") in ("COMPLETED", "FAILED"), 400)
        return self.field("JobState")


@pytest.mark.timeout(1200)
def test_a_batch_job_outlives_preemption_and_its_time_limit(env, tmp_path):
    job = write_job(tmp_path, rounds=1500)
    expected = undisturbed_model(job)
    batch = Batch(job, env)

    batch.wait_for_line(r"round 1/")
    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true", "--output=/dev/null"]
    run("sbatch", *urgent, env=env)
    batch.start_again()

    batch.wait_for_line(r"Resuming after round.*round [\d,]+/")
    run("scancel", "--batch", "--signal=USR1", batch.number, env=env)
    batch.start_again()

    assert batch.outcome() == "COMPLETED", text_of(batch.log)
    log = text_of(batch.log)
    first, second = (
        int(n.replace(",", "")) for n in re.findall(r"Resuming after round (\S+)", log)
    )
    assert 0 < first < second < 1500 and batch.field("Restarts") == "2"
    assert len(re.findall(r"tls://\S+, which has 4 workers", log)) == 3
    assert (tmp_path / "model.json").read_bytes() == expected


def test_a_bad_job_fails_and_is_not_requeued(env, tmp_path):
    job = write_job(tmp_path)
    job.write_text(job.read_text().replace("rounds", "ruonds"))
    batch = Batch(job, env, "--nodes=1")
    assert batch.outcome() == "FAILED" and batch.field("Restarts") == "0"
    assert "did you mean 'rounds'" in text_of(batch.log)


def test_workers_that_cannot_start_end_the_job_with_their_message(env, tmp_path):
    batch = Batch(write_job(tmp_path), env, worker="dask wroker")
    assert batch.outcome() == "FAILED"
    assert "No such command 'wroker'" in text_of(batch.log)


def launch(*options, **where):
    return attempt(sys.executable, RECIPES / "launch.py", "--interface=lo", *options, **where)


def test_the_jobqueue_launcher(env, tmp_path):
    job = write_job(tmp_path)
    done = launch("--gpus=0", "--cpus=1", "--", job, "--rounds=10", env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert re.search(r"tls://\S+, which has 2 workers", done.stderr)
    assert (tmp_path / "model.json").read_bytes() == undisturbed_model(job)
    eventually(lambda: not run("squeue", "--noheader", env=env))
    assert not list(tmp_path.glob(".gpuhist-tls-*"))


def test_slurm_accepts_the_launchers_gpu_jobs(env, tmp_path):
    done = launch("--gpus=2", "--wait=10", write_job(tmp_path), env=env, cwd=tmp_path)
    assert done.returncode == 1 and "0/4 workers" in done.stderr
    logs = list(tmp_path.glob("slurm-*.out"))
    assert len(logs) == 2
    for log in logs:
        shown = run("scontrol", "show", "job", log.stem.removeprefix("slurm-"), env=env)
        assert re.search(r"TresPerNode=gres.gpu:2", shown)


def test_shellcheck_passes_every_script():
    scripts = [*ROOT.glob("deploy/*/*.sh"), *ROOT.glob("deploy/*/*.sbatch")]
    assert not run("shellcheck", *scripts, ROOT / ".ci/run", ROOT / "tests/deploy/loopback")
