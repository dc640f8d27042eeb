import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from pcssl.augment.views import ViewMaker
from pcssl.data import Clouds
from pcssl.methods import METHODS
from pcssl.recipes.resolve import resolve
from pcssl.training.options import LoopOptions, ProbeOptions
from pcssl.training.periodic_probe import periodic_probe
from pcssl.training.plan import Plan
from pcssl.training.step import Step
from pcssl.training.task import Pretraining
from pcssl.workflows.networks import create_networks
from tests.fixtures.benchmarks import blobs
from tests.fixtures.runs import narrow


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.add(operator)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("method", METHODS.names)
def test_a_step_reads_nothing_on_the_host_and_draws_no_random_state(method):
    settings = resolve(
        None, {"method": method, "encoder": narrow("dgcnn"), "batch_size": 6, "points": 16}
    )
    views, cpu = settings.views, torch.device("cpu")
    maker = ViewMaker(views.easy, views.hard_policy, 16, 0, cpu)
    xyz = torch.tensor(blobs(6, 32)[0])
    step = Step(Pretraining(*create_networks(settings), xyz, maker, settings.curriculum), settings)
    step.load(torch.arange(6), 0, 1e-3)
    step.run()
    with OperatorLog() as log:
        step.run()
    forbidden = {
        torch.Tag.data_dependent_output,
        torch.Tag.dynamic_output_shape,
        torch.Tag.nondeterministic_seeded,
    }
    assert torch.ops.aten.mm.default in log.operators
    assert [op for op in log.operators if forbidden & set(op.tags)] == []


class Spread(nn.Module):
    """Features that separate the blobs, counting the clouds that it is given."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(20.0))
        self.seen = 0

    def forward(self, clouds):
        self.seen += len(clouds)
        return self.gain * clouds.std(dim=1)


def make_probe(encoder, train, **options):
    plan = Plan(LoopOptions(epochs=9), len(train))
    return periodic_probe(encoder, train, 32, ProbeOptions(**options), plan)


@pytest.mark.parametrize(
    ("options", "epochs", "clouds"),
    [
        ({"clouds": 60}, [2, 4, 6, 8, 9], 60),
        ({"clouds": 30, "every": 4}, [4, 8, 9], 30),
        ({}, [9], 300),
    ],
)
def test_probe_runs_on_a_sample_as_often_as_is_cheap(options, epochs, clouds):
    encoder = Spread()
    probe = make_probe(encoder, Clouds(*blobs(300, 32)), **options)
    results = {epoch: result for epoch in range(1, 10) if (result := probe.after_epoch(epoch))}
    assert results == {epoch: {"probe_accuracy": 100} for epoch in epochs}
    assert encoder.seen == clouds * len(epochs)


@pytest.mark.parametrize(
    ("labels", "enabled"), [(None, True), (np.zeros(9, int), True), (np.arange(9) % 3, False)]
)
def test_there_is_no_probe_without_usable_labels_or_when_it_is_off(labels, enabled):
    assert make_probe(Spread(), Clouds(blobs(9, 32)[0], labels), enabled=enabled) is None
