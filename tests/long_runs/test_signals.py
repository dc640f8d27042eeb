import json
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from typer.testing import CliRunner

from pcssl.cli import app
from pcssl.data import DataSet
from pcssl.evaluation import probe
from pcssl.training import stopping
from pcssl.training.stopping import Stopped
from tests.fixtures.interruptions import assert_same_run, before_step, saved_steps, stop_after
from tests.fixtures.runs import read_metrics

SMALL = "--data blobs --epochs 2 --points 16 --batch-size 10 --encoder pointnet"
NARROW = "--set encoder.widths=8,8,8,8,16"
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP]


@pytest.fixture(autouse=True)
def _heeded():
    """A test runner in the background, or under nohup, starts with some of them ignored."""
    outer = {number: signal.signal(number, signal.default_int_handler) for number in SIGNALS}
    yield
    for number, handler in outer.items():
        assert signal.signal(number, handler) in (signal.default_int_handler, signal.SIG_IGN)


def pcssl(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "number"),
    [
        *(("pretrain --method pointsmile", number) for number in SIGNALS),
        ("finetune classify", signal.SIGTERM),
    ],
)
def test_a_signal_saves_and_prints_a_command_that_resumes_from_anywhere(
    data, tmp_path, monkeypatch, command, number
):
    monkeypatch.chdir(tmp_path)
    name, command = "it's a $run; *", f"{command} {SMALL} {NARROW} --json --force --save-every 2"
    with before_step(2, partial(signal.raise_signal, number)):
        stopped = pcssl(f"{command} --out {shlex.quote(name)}")
    assert (stopped.exit_code, stopped.stdout) == (128 + number, "")
    assert "Step 2 of 6 is saved" in stopped.stderr
    advice = stopped.stderr.partition(f"Stopped by {number.name}. Resume with: pcssl ")[2]
    assert "--save-every 2" in advice

    pcssl(f"{command} --out unbroken")
    monkeypatch.chdir("/")
    resumed = pcssl(advice)
    assert json.loads(resumed.stdout)["run"] == str(tmp_path / name)
    assert "Resuming after step 2." in resumed.stderr
    assert_same_run(tmp_path / name, tmp_path / "unbroken")


def test_a_signal_does_not_wait_for_the_probe_and_the_resume_repeats_it(
    run, out, unbroken, monkeypatch
):
    def encode_for_ever(*arguments):
        signal.raise_signal(signal.SIGUSR1)
        pytest.fail("the probe went on")

    with monkeypatch.context() as patch:
        patch.setattr(probe, "encode_clouds", encode_for_ever)
        with pytest.raises(Stopped):
            run()
    assert (saved_steps(out), read_metrics(out)[-1]["step"]) == ([0, 5], 4)
    assert_same_run(run().folder, unbroken)


def test_a_signal_while_the_data_is_read_stops_at_once(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(DataSet, "read", lambda *_: signal.raise_signal(signal.SIGUSR1))
    stopped = pcssl(f"pretrain --method pointsmile {SMALL} --out run")
    assert stopped.exit_code == 128 + signal.SIGUSR1
    assert "run the same command again" in stopped.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("second", "seconds_apart", "saved"),
    [(signal.SIGINT, 2, 5), (signal.SIGINT, 0.01, 8), (signal.SIGTERM, 2, 8)],
)
def test_only_a_second_ctrl_c_stops_without_saving(
    run, out, unbroken, monkeypatch, second, seconds_apart, saved
):
    def send_two():
        for now, number in ((0, signal.SIGINT), (seconds_apart, second)):
            monkeypatch.setattr(stopping, "monotonic", lambda now=now: now)
            signal.raise_signal(number)

    with before_step(8, send_two), pytest.raises(Stopped):
        run()
    assert saved_steps(out)[-1] == saved
    assert_same_run(run().folder, unbroken)


def test_a_signal_in_the_last_step_is_not_lost_and_ends_a_script(run, out, unbroken):
    stopped = stop_after(15, run)
    assert not isinstance(stopped, Exception)
    assert (stopped.signal, stopped.folder) == (signal.SIGTERM, out)
    assert_same_run(run().folder, unbroken)


def test_what_nohup_ignores_stays_ignored(run):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with before_step(2, partial(signal.raise_signal, signal.SIGHUP)):
        assert run().metrics["step"] == 15


def test_a_run_works_off_the_main_thread(run, unbroken):
    with ThreadPoolExecutor(1) as thread:
        assert_same_run(thread.submit(run).result().folder, unbroken)
