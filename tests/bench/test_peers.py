"""A peer that computed something else would make its time meaningless."""

from copy import deepcopy
from functools import partial

import pytest
import torch

from bench import algebra, algebra_parts, inputs, libraries, textbook, textbook_tasks

FORMS = {
    "mm": partial(algebra.converted, convolution=False),
    "convolution": partial(algebra.converted, convolution=True),
    "pyg": libraries.geometric,
}


def network_and_inputs(name):
    torch.manual_seed(0)
    options = {"k": 4} if name.startswith("dgcnn") else {}
    x = torch.tensor(inputs.surfaces(3, 12)).double()
    if not name.endswith("seg"):
        return textbook.ENCODERS[name](**options), (x,)
    category = torch.arange(3) if name.endswith("partseg") else None
    return textbook_tasks.Segmenter(name, 5, **options), (x, category)


def output_and_gradient(network, x, *others):
    torch.manual_seed(1)  # for dropout
    out = network(x.requires_grad_(), *others)
    return out, *torch.autograd.grad(out, x, torch.rand(out.shape, dtype=out.dtype))


@pytest.mark.parametrize(
    ("form", "name"),
    [
        *(("convolution", name) for name in textbook_tasks.ENCODERS),
        *((form, name) for form in ("mm", "pyg") for name in ("dgcnn", "dgcnn-partseg")),
    ],
)
def test_a_peer_trains_as_the_textbook(monkeypatch, form, name):
    if reason := libraries.why_missing(form):
        pytest.skip(reason)
    monkeypatch.setattr(algebra_parts, "_FEW_ROWS", 0)
    network, given = network_and_inputs(name)
    for layer in network.double().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(layer.weight)  # negative scales too
    found = output_and_gradient(FORMS[form](deepcopy(network)), *given)
    torch.testing.assert_close(found, output_and_gradient(network, *given), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("side", ["faiss", "scipy"])
def test_a_library_finds_the_textbooks_neighbours(side):
    if reason := libraries.why_missing(side):
        pytest.skip(reason)
    x = torch.tensor(inputs.features(3, 40, 6))
    assert getattr(libraries, f"{side}_knn")(x, 5).equal(textbook.knn(x.double(), 5))
