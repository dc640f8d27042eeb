"""The command itself under torchrun, on loopback. test_processes.py has the quick forms."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.interruptions import assert_same_run, saved_steps
from tests.fixtures.processes import PATIENCE_SECONDS, free_port, wait_for

pytestmark = pytest.mark.slow

PRETRAIN = (
    "-m pcssl pretrain --method pointsmile --device cpu --epochs 40 --points 16 --batch-size 7 "
    "--set encoder.widths=8,8,8,8,16 --set encoder.k=4 --set method.hidden_width=16 --json --resume"
)


def workers_of(launcher):
    lists = Path(f"/proc/{launcher.pid}/task").glob("*/children")
    return [int(pid) for each in lists for pid in each.read_text().split()]


def kill_machine(launcher):
    """torchrun's workers have sessions of their own, and would outlive it."""
    for pid in [*workers_of(launcher), launcher.pid]:
        os.kill(pid, signal.SIGKILL)


@contextmanager
def torchrun(arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command + shlex.split(arguments), env=environment, **pipes) as launcher:
        try:
            yield launcher
        finally:
            if launcher.poll() is None:
                kill_machine(launcher)


def output_of(launcher, succeeds=True):
    stdout, stderr = launcher.communicate(timeout=PATIENCE_SECONDS)
    assert (launcher.returncode == 0) == succeeds, stderr
    return stdout, stderr


@contextmanager
def two_machines(arguments):
    meeting = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    with ExitStack() as stack:
        yield [
            stack.enter_context(torchrun(f"{meeting} --node-rank {node} {arguments}"))
            for node in range(2)
        ]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    write_modelnet(data := tmp_path_factory.mktemp("data") / "blobs")
    return lambda out: f"{PRETRAIN} --data {shlex.quote(str(data))} --out {shlex.quote(str(out))}"


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    with torchrun(f"--standalone --nproc-per-node 2 {command(out)}") as launcher:
        stdout, stderr = output_of(launcher)
    assert json.loads(stdout)["step"] == 160
    assert stderr.count("Writing to") == stderr.count("step 160/160") == 1
    return out


def wait_for_step(out, step):
    wait_for(lambda: max(saved_steps(out), default=0) >= step)


def test_either_machine_is_killed_and_the_restart_ends_as_an_unbroken_run(command, out, unbroken):
    for lost, step in ((1, 8), (0, 40)):
        with two_machines(command(out)) as machines:
            wait_for_step(out, step)
            kill_machine(machines[lost])
            assert "Lost contact" in output_of(machines[1 - lost], succeeds=False)[1]
    with two_machines(command(out)) as machines:
        (result, notices), (nothing, _) = map(output_of, machines)
    assert (json.loads(result)["step"], nothing) == (160, "")
    assert "Resuming after step" in notices
    assert_same_run(out, unbroken)


def test_a_signal_to_torchrun_prints_a_command_that_restarts_lost_workers_too(
    command, out, unbroken
):
    with torchrun(f"--standalone --nproc-per-node 2 {command(out)}") as launcher:
        wait_for_step(out, 8)
        launcher.terminate()
        notices = output_of(launcher, succeeds=False)[1]
    advice = notices.partition("Stopped by SIGTERM. Resume with: torchrun ")[2].splitlines()[0]
    with torchrun(f"--max-restarts 1 {advice}") as launcher:
        wait_for_step(out, 40)
        os.kill(workers_of(launcher)[-1], signal.SIGKILL)
        assert output_of(launcher)[1].count("Resuming after step") == 2
    assert_same_run(out, unbroken)
