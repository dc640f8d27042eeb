import io
import re

import pytest
import torch
from rich.console import Console
from torch import nn

from pcssl.errors import PcsslError
from pcssl.methods.base import Objective
from pcssl.training.callback import Callback
from pcssl.training.loop import train
from pcssl.training.metrics_log import MetricsLog
from pcssl.training.options import LoopOptions
from pcssl.training.plan import Plan
from pcssl.training.progress import ProgressDisplay
from pcssl.training.task import Task
from tests.fixtures.runs import read_metrics


class Regression(Task):
    """A task that has nothing to do with point clouds."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.inputs, self.targets = torch.randn(2, 20, 3)
        self.layer = nn.Linear(3, 3)
        self.finished = []

    def forward(self, indices, step):
        outputs = self.layer(self.inputs[indices])
        error = (outputs.float() - self.targets[indices]).square().mean()
        return Objective(2 * error, {"error": error}, outputs)

    def after_step(self, step):
        self.finished.append(step.item())


class Recorder(Callback):
    def __init__(self):
        self.records = []

    def after_epoch(self, epochs):
        return {"epochs_seen": epochs}

    def on_record(self, record):
        self.records.append(record)


def make_plan(**options):
    return Plan(LoopOptions(epochs=3, batch_size=4, log_every=3, **options), clouds=20)


@pytest.mark.parametrize(
    ("name", "optimizer_type", "extra"),
    [
        ("adam", torch.optim.Adam, {}),
        ("adamw", torch.optim.AdamW, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
    ],
)
def test_loop_matches_a_textbook_loop(name, optimizer_type, extra):
    plan = make_plan(optimizer={"name": name, "lr": 0.05, "weight_decay": 0.1})
    task, recorder = Regression(), Recorder()
    train(task, plan, [recorder])

    textbook, losses = Regression(), []
    optimizer = optimizer_type(textbook.parameters(), weight_decay=0.1, **extra)
    for step, indices in enumerate(row for epoch in range(3) for row in plan.batches(epoch)):
        optimizer.param_groups[0]["lr"] = plan.learning_rate(step)
        optimizer.zero_grad()
        loss = textbook(indices, step).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    torch.testing.assert_close(task.state_dict(), textbook.state_dict())
    assert task.finished == list(range(15))
    ends = [record["step"] for record in recorder.records]
    assert ends == [3, 5, 6, 9, 10, 12, 15]
    for start, record in zip([0, *ends], recorder.records, strict=False):
        window = losses[start : record["step"]]
        assert record["loss"] == pytest.approx(sum(window) / len(window), rel=1e-4)
        assert record["error"] == pytest.approx(record["loss"] / 2)
    assert [r["step"] for r in recorder.records if "epochs_seen" in r] == [5, 10, 15]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_precision_sets_the_forward_pass_and_not_the_weights(precision):
    task, seen = Regression(), set()
    task.layer.register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    train(task, make_plan(precision=precision))
    assert seen == {getattr(torch, precision)}
    assert task.layer.weight.dtype == torch.float32


def test_a_loss_that_is_not_finite_stops_the_run_and_is_named():
    task = Regression()
    task.targets[:] = torch.inf
    with pytest.raises(PcsslError, match="step 1: loss, error became NaN"):
        train(task, make_plan())


def test_metrics_are_on_disk_as_the_run_goes(tmp_path):
    counts = []

    class Reader(Callback):
        def on_record(self, record):
            counts.append(len(read_metrics(tmp_path)))

    last = train(Regression(), make_plan(), [MetricsLog(tmp_path / "metrics.jsonl"), Reader()])
    assert counts == [1, 2, 3, 4, 5, 6, 7]
    assert read_metrics(tmp_path)[-1] == {"format_version": 1, **last}


@pytest.mark.parametrize(("terminal", "lines"), [(False, 7), (True, 3)])
def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(terminal, lines):
    plan, screen = make_plan(), io.StringIO()
    console = Console(file=screen, force_terminal=terminal, width=100, _environ={})
    with ProgressDisplay(plan, console) as display:
        train(Regression(), plan, [display])
    text = screen.getvalue()
    assert len(re.findall(r"step \d+/15  loss", text)) == lines
    assert re.search(r"[\d,]+ clouds/s  0:00:00 left", text)
    assert ("\x1b[" in text) == terminal
