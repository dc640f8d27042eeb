import numpy as np
import pytest
import torch
from torch import nn

from pcssl.data import Clouds
from pcssl.training.options import LoopOptions, ProbeOptions
from pcssl.training.periodic_probe import periodic_probe
from pcssl.training.plan import Plan
from tests.fixtures.benchmarks import blobs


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
