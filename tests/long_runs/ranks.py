"""What each of several processes does in the tests of this folder."""

import copy
import ctypes
import gc
import logging
import os
import random
import resource
import signal
import sys
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

import pcssl
from bench.collectives import messages_of_a_step
from pcssl.encoders.pointnet import PointNet
from pcssl.errors import PcsslError
from pcssl.evaluation import probe
from pcssl.team import ALONE, launched_team
from pcssl.training.step import Step
from pcssl.training.stopping import Stopped
from pcssl.workflows import logged_training
from tests.fixtures.interruptions import before_step
from tests.fixtures.runs import tiny_run
from tests.fixtures.tasks import tiny_finetune


def start(name, data, out, **arguments):
    """Start or resume a tiny run of a method or a task."""
    arguments = {"resume": True} | arguments
    if name in ("classify", "partseg", "semseg"):
        return tiny_finetune(name, data, out, **arguments)
    return tiny_run(data, out, name, **arguments)


def outcome(run):
    try:
        return run().to_json()
    except (PcsslError, Stopped) as error:
        return str(error)


class _InterceptedError(Exception):
    pass


def task_and_plan(run):
    """What `run` is about to train."""

    def intercept(task, plan, *others):
        raise _InterceptedError(task, plan)

    with patch.object(logged_training, "train", intercept):
        try:
            run()
        except _InterceptedError as intercepted:
            return intercepted.args


def one_step(task, plan, team):
    """The gradients and the buffers after a step in the middle of the curriculum."""
    task, number = copy.deepcopy(task).train(), plan.total_steps // 2
    batch = plan.batches(0)[0][team.shard(plan.options.batch_size)]
    step = Step(task, plan.options, team)
    task.prepare(number, batch, plan)
    step.load(torch.from_numpy(batch), number, 0)
    step.run()
    gradients = {name: p.grad for name, p in task.named_parameters() if p.grad is not None}
    return gradients, {name: buffer.double() for name, buffer in task.named_buffers()}


def step_errors(cases, out):
    """For each case, the largest errors against one process: of a gradient, and of a buffer.

    Each is relative to its tensor's norm. A tensor that is all but zero holds rounding alone, so
    it is measured against a hundredth of the largest.
    """
    errors = []
    for name, data, arguments in cases:
        task, plan = task_and_plan(partial(start, name, data, out, batch_size=7, **arguments))
        worst = []
        for found, expected in zip(
            *(one_step(task, plan, team) for team in (launched_team(), ALONE)), strict=True
        ):
            assert found.keys() == expected.keys()
            floor = max(each.norm() for each in expected.values()) / 100
            shares = {k: (found[k] - v).norm() / max(v.norm(), floor) for k, v in expected.items()}
            worst.append(max((float(share), key) for key, share in shares.items()))
        errors.append(worst)
    return errors


def finish(name, data, out, arguments):
    return outcome(partial(start, name, data, out, **arguments))


def finish_apart(name, data, outs, arguments):
    """Each rank has a working folder of its own, as on machines that share no disk."""
    os.chdir(outs[launched_team().rank])
    run = partial(start, name, data, "run", **arguments)
    with before_step(2, lambda: signal.raise_signal(signal.SIGTERM)):
        stopped = outcome(run)
    resume = partial(pcssl.finetune, name, out="run", resume=True)
    return stopped, outcome(resume), outcome(resume)


def signal_one(rank, step, data, out, arguments):
    def send():
        if launched_team().rank == rank:
            signal.raise_signal(signal.SIGUSR1)

    with before_step(step, send):
        return finish("pointsmile", data, out, arguments)


def signal_one_in_the_probe(data, out):
    encode = probe.encode_clouds

    def signalled(*arguments):
        if launched_team().rank == 1:
            signal.raise_signal(signal.SIGTERM)
        return encode(*arguments)

    with patch.object(probe, "encode_clouds", signalled):
        return finish("pointsmile", data, out, {"settings": {"probe.every": 1}})


def kill_one(data, out):
    with before_step(5, lambda: launched_team().rank and os.kill(os.getpid(), signal.SIGKILL)):
        return finish("pointsmile", data, out, {})


def refusals(data, out, cases):
    """In the last case each rank has a seed of its own."""
    cases = [*cases, ("pointsmile", out, {"seed": launched_team().rank})]
    return [finish(name, data, folder, arguments) for name, folder, arguments in cases]


def clouds_scored(data, out):
    """How many clouds this rank's encoder took in evaluation mode, and the run's result."""
    torch.distributed.init_process_group("gloo")  # as a user's own script may have done
    counts, encode = [], PointNet.encode

    def counted(encoder, clouds):
        counts.append(0 if encoder.training else len(clouds))
        return encode(encoder, clouds)

    with patch.object(PointNet, "encode", counted):
        result = finish("classify", data, out, {})
    return sum(counts), result


def messages(data, out, encoder):
    two_views = {"encoder": encoder, "settings": {"method.local.crops": 0}}
    return messages_of_a_step(partial(start, "pointmoment", data, out, **two_views))


def fill_the_disk(data, out, settings, size):
    """From the ninth step on, a write past `size` bytes of any file fails."""
    with before_step(9, partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))):
        return finish("pointsmile", data, out, {"settings": settings})


def _memory(column):
    return int(Path("/proc/self/statm").read_text().split()[column]) * resource.getpagesize()


def exhaust_memory(data, out):
    def leave_a_gigabyte():
        resource.setrlimit(resource.RLIMIT_AS, (_memory(0) + (1 << 30),) * 2)

    with before_step(1, leave_a_gigabyte):
        return finish("pointsmile", data, out, {"batch_size": 30, "points": 1_000_000})


def resident_bytes(data, out, steps):
    """After each step of a run that saves after every fifth, and logs and probes."""
    sizes, run = [], Step.run

    def measured(step):
        run(step)
        if not sizes:
            gc.freeze()  # so that a collection is quick
        # Python's free lists and malloc keep megabytes that are free, which would hide a leak.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        sizes.append(_memory(1))

    with patch.object(Step, "run", measured):
        start(
            "pointsmile", data, out, batch_size=6, epochs=steps // 5, settings={"probe.every": 10}
        )
    return sizes


@contextmanager
def _killed_soon_after(step, seed):
    """By SIGKILL: after a random time, or as it is about to touch a file for the nth time."""
    draw, armed = random.Random(seed), threading.Event()
    delay, touches = draw.uniform(0, 0.02), draw.randrange(12)
    die = partial(os.kill, os.getpid(), signal.SIGKILL)

    def audit(event, arguments):
        nonlocal touches
        if armed.is_set() and event in ("open", "os.rename", "os.remove", "os.mkdir"):
            touches -= "/run" in str(arguments[0])
            if touches < 0:
                die()

    def arm():
        armed.set()
        if seed % 2:
            threading.Timer(delay, die).start()

    if seed % 2 == 0:
        sys.addaudithook(audit)
    if step == 0:
        arm()
    with before_step(step, arm), before_step(step + 3, die):
        yield
    die()


def run_until_killed(step, seed, name, data, out, arguments):
    logging.disable()
    with _killed_soon_after(step, seed):
        start(name, data, out, **arguments)
