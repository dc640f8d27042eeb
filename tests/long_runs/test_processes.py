"""Several processes over Gloo on loopback, against one."""

import signal
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pcssl
from pcssl.encoders import ENCODERS
from pcssl.encoders.layers import Norm
from pcssl.methods import METHODS
from pcssl.recipes import TASKS
from pcssl.team import Team
from pcssl.workflows.evaluate_task import evaluate_task
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.interruptions import assert_same_run, saved_steps, untimed_metrics
from tests.fixtures.processes import on_ranks
from tests.fixtures.tasks import write_shapes, write_task_data
from tests.long_runs import ranks

# Adam turns the rounding in a gradient of zero into a whole step, so runs are compared under SGD.
SGD = {"optimizer.name": "sgd", "optimizer.lr": 0.001, "log_every": 2, "probe.every": 1}

OWN_METHOD = """
import torch
from pcssl.methods.base import Method, Objective

class Mine(Method):
    def __init__(self, in_features, options, seed):
        super().__init__(options, seed)
        self.before, self.after = {before}, torch.nn.Linear(in_features, 3)

    def compare(self, a, b, step):
        a, b = {features}
        return Objective((self.after(a) - self.after(b)).square().mean(), {{}})
"""


def write_method(path, before="torch.nn.Identity()", features="self.project(self.before, a, b)"):
    path.write_text(OWN_METHOD.format(before=before, features=features))
    return {"settings": {"method": {}}}, str(path)


def assert_close_runs(found, expected):
    rows = [untimed_metrics(folder) for folder in (found, expected)]
    assert rows[0] == [pytest.approx(row, rel=1e-4) for row in rows[1]]
    states = [pcssl.load(folder).encoder.state_dict() for folder in (found, expected)]
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)


@given(st.integers(1, 300), st.integers(1, 40))
def test_shards_are_even_and_hold_everything_once(count, size):
    shards = [range(count)[Team(rank, size).shard(count)] for rank in range(size)]
    assert [item for shard in shards for item in shard] == list(range(count))
    assert max(map(len, shards)) - len(shards[0]) <= 1


@pytest.mark.parametrize(
    ("count", "every_pair"),
    [(3, False), *(pytest.param(count, True, marks=pytest.mark.slow) for count in (2, 3))],
)
def test_gradients_and_running_statistics_are_those_of_one_process(
    data, out, tmp_path, count, every_pair
):
    """A batch of 7 is shared as 3 and 4, or as 2, 2 and 3."""
    pairs = [(method, encoder) for method in METHODS.names for encoder in ENCODERS.names]
    pairs = pairs if every_pair else pairs[:: len(ENCODERS.names) + 1]
    cases = [(method, data, {"encoder": encoder}) for method, encoder in pairs]
    for task in TASKS:
        labelled = write_task_data(task, tmp_path / task)
        encoders = ["dgcnn", "pointnet"] if every_pair or task == "partseg" else ["dgcnn"]
        cases += [(task, labelled, {"encoder": encoder}) for encoder in encoders]
    # With seed 0 alone, of the first ten, rounding moves one gradient by 1e-3, as a near tie does.
    crops = {"method.local.crops": 2, "method.shared_pass": False, "average_last": 0.5, "seed": 1}
    own, file = write_method(tmp_path / "layer_after_the_gather.py")
    cases += [("simclr", data, {"settings": crops}), (file, data, own)]

    for errors in on_ranks(count, ranks.step_errors, cases, out):
        for case, (gradient, buffer) in zip(cases, errors, strict=True):
            assert max(gradient[0], buffer[0]) < 1e-4, (case, gradient, buffer)
    print(len(cases), "cases; the largest errors:", *map(max, zip(*errors, strict=True)))


def test_one_ranks_signal_stops_all_and_any_number_can_go_on(data, out, tmp_path, caplog):
    caplog.set_level("INFO")
    arguments = {"settings": SGD | {"epochs": 4}}
    finish = partial(ranks.finish, "pointsmile", data, arguments=arguments)
    assert on_ranks(2, ranks.signal_one, 1, 2, data, out, arguments) == ["Stopped by SIGUSR1."] * 2
    assert saved_steps(out) == [0, 2]
    ranks.signal_one(0, 5, data, out, arguments)
    assert "round otherwise than before: processes 2, now 1" in caplog.text
    results = on_ranks(3, ranks.finish, "pointsmile", data, out, arguments)
    assert [result["loss"] for result in results] == [results[0]["loss"]] * 3
    finish(tmp_path / "alone")
    assert_close_runs(out, tmp_path / "alone")


def test_a_lost_rank_is_reported_and_the_restart_is_exact(data, out, tmp_path):
    survivor, lost = on_ranks(2, ranks.kill_one, data, out)
    assert lost == -signal.SIGKILL
    assert "Lost contact with another process" in survivor
    assert saved_steps(out)[-1] == 3
    for folder in (out, tmp_path / "unbroken"):
        on_ranks(2, ranks.finish, "pointsmile", data, folder, {})
    assert_same_run(out, tmp_path / "unbroken")


def test_one_ranks_signal_stops_all_in_the_probe(data, out):
    assert on_ranks(2, ranks.signal_one_in_the_probe, data, out) == ["Stopped by SIGTERM."] * 2
    assert untimed_metrics(out) == []
    assert saved_steps(out)[-1] == 3


def test_only_the_leader_needs_the_folder_and_all_fill_one_cache(tmp_path):
    shapes, homes = write_shapes(tmp_path / "shapes"), [tmp_path / name for name in "abc"]
    for home in homes:
        home.mkdir()
    arguments = {"keep": "best", "settings": {"optimizer.name": "sgd"}}
    outcomes = on_ranks(3, ranks.finish_apart, "partseg", shapes, homes, arguments)
    assert [list(home.iterdir()) for home in homes] == [[homes[0] / "run"], [], []]
    alone = evaluate_task("partseg", homes[0] / "run", shapes).to_json()
    for stopped, *results in outcomes:
        assert stopped == "Stopped by SIGTERM."
        for result in results:
            assert (result["miou"], result["table"]) == (alone["miou"], alone["table"])
    ranks.start("partseg", shapes, tmp_path / "alone", **arguments)
    assert_close_runs(homes[0] / "run", tmp_path / "alone")


def test_scoring_is_shared_and_counts_each_cloud_once(tmp_path, out):
    write_modelnet(tmp_path / "data", test=(13,))
    counts, results = zip(*on_ranks(3, ranks.clouds_scored, tmp_path / "data", out), strict=True)
    assert counts == (4, 4, 5)
    alone = evaluate_task("classify", out, tmp_path / "data").to_json()
    assert [result["confusion"] for result in results] == [alone["confusion"]] * 3


def test_what_cannot_be_shared_is_refused_by_every_rank(data, out, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("mine")
    own, local = write_method(tmp_path / "local.py", features="a, b")
    _, normed = write_method(tmp_path / "normed.py", before="torch.nn.BatchNorm1d(in_features)")
    cases = {
        "A batch of 2 clouds cannot be shared among 3": ("pointsmile", out, {"batch_size": 2}),
        "taken already exists": ("pointsmile", tmp_path / "taken", {}),
        "The processes differ in the loss": (local, tmp_path / "a", own),
        "differ in method.before.running_mean": (normed, tmp_path / "b", own),
    }
    for *messages, differing in on_ranks(3, ranks.refusals, data, out, list(cases.values())):
        for cause, message in zip(cases, messages, strict=True):
            assert cause in message
        assert "Process 2 has other settings or data than process 0" in differing
    assert "seed: 0 in process 0, 2 in process 2" in differing
    assert not out.exists()


def test_a_step_sends_two_messages_for_each_batch_norm_and_four_more(data, out):
    """They are each view's embeddings, the gradients and the flags."""
    sizes = on_ranks(2, ranks.messages, data, out, "dgcnn")[0]
    task, _ = ranks.task_and_plan(partial(ranks.start, "pointmoment", data, out, encoder="dgcnn"))
    channels = [len(layer.weight) for layer in task.modules() if isinstance(layer, Norm)]
    assert len(sizes) == 2 * len(channels) + 4
    parameters = sum(parameter.numel() for parameter in task.parameters())
    assert sum(sizes) == (3 + 2) * 8 * sum(channels) + 2 * 10 * 16 * 4 + 4 * parameters + 3 * 8
