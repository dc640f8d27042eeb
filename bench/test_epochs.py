"""Pre-training from the CLI on two whole views, against the encoder's passes alone."""

import statistics

import pytest

from bench import cases, command
from bench.contest import ready
from bench.inputs import TWO_VIEWS
from bench.targets import Check
from pcssl.encoders import ENCODERS, TRUNKS
from pcssl.methods import METHODS
from pcssl.training.metrics_log import read_records

_TURN = 0.6  # seconds


@pytest.fixture
def compare(results, fitted, materials, tmp_path_factory):
    """Times the passes of one step before and after each method's run."""

    def run(row, encoder, methods, data, epochs):
        passes = fitted(cases.step(encoder, 128, 1024, ("pcssl",))._replace(weighed=()))
        size = "--batch-size", max(2, passes.size["clouds"] // 2), "--points", passes.size["points"]
        teacher = passes._replace(workload="teacher_pass")
        with ready((passes, "pcssl"), (teacher, "pcssl")) as (step, forward):
            turns = [step.take_turn(_TURN)]
            for method in methods:
                out = tmp_path_factory.mktemp("run")
                words = "--method", method, "--encoder", encoder, "--data", data, *size
                words += "--recipe", TWO_VIEWS
                seconds = command.run("pretrain", *words, "--epochs", epochs, "--out", out).seconds
                turns.append(step.take_turn(_TURN))
                ends = {each["epoch"]: each for each in read_records(out / "metrics.jsonl")}
                steps = ends[1]["step"]
                if epochs > 1:  # from one epoch's end to the next: with its log and its checkpoint
                    seconds = ends[2]["seconds"] - ends[1]["seconds"]
                extra = forward.take_turn() if method == "byol" else 0
                alone = steps * (statistics.mean(turns[-2:]) + extra)
                name = f"{method}, {encoder}: {steps} steps" + ", with start-up" * (epochs == 1)
                figures = f"{seconds:.2f}", f"{alone:.2f}", f"{seconds / alone:.2f}x"
                results.add_row("epochs", name, *figures)
                results.checks.append(Check(row, name, seconds / alone))

    return run


@pytest.mark.parametrize("encoder", [name for name in ENCODERS.names if name not in TRUNKS])
def test_each_method(compare, materials, tiny, encoder):
    """Epochs of about two seconds, in which an epoch's fixed costs weigh more than in real ones."""
    steps = {"dgcnn": 2, "pointnet": 10}.get(encoder, 6)
    methods = METHODS.names[-1:] if tiny else METHODS.names
    compare("epoch", encoder, methods, materials.modelnet(64 * steps, 8), epochs=2)


def test_all_of_modelnet(compare, materials):
    """PointNet's passes are the shortest, so all else weighs most beside them."""
    compare("whole run", "pointnet", ["pointsmile"], materials.modelnet(), epochs=1)
