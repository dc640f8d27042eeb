"""Comparing a network with its textbook twin, which lists its tensors in the same order."""

import torch

from pcssl.encoders.layers import Norm
from tests.ops.cases import normal, relative_error


@torch.no_grad()
def make_twins(network, twin):
    """Gives both the same weights, with negative BatchNorm scales and T-Nets that do something."""
    for name, module in network.named_modules():
        if isinstance(module, Norm):
            module.weight.normal_(), module.bias.normal_()
        elif name.endswith("matrix"):
            module.weight.normal_(0, 0.01)
    for ours, theirs in zip(network.parameters(), twin.double().parameters(), strict=True):
        theirs.copy_(ours.view_as(theirs))
    return network, twin


def results(network, x, *more):
    """The output, its gradients at the input and at the parameters, and the running statistics."""
    x = x.to(next(network.parameters()), copy=True).requires_grad_()
    out = network(x, *more)
    out = getattr(out, "logits", out)
    loss = (out * normal(*out.shape, seed=1).to(out)).sum()
    at_x, *at_parameters = torch.autograd.grad(loss, [x, *network.parameters()])
    buffers = [buffer.clone() for buffer in network.buffers()]
    return out, at_x, torch.cat([gradient.flatten() for gradient in at_parameters]), *buffers


def assert_same_in_training_then_frozen(network, twin, tolerance, shape, *more):
    """Rounding flips a winner or a ReLU for about one input in four, which moves float32 gradients
    by percents. So outputs must agree for every input, and gradients for one of the first few."""
    for training in (True, False):
        for seed in range(8):
            inputs = normal(*shape, seed=seed), *more
            found, expected = (results(each.train(training), *inputs) for each in (network, twin))
            errors = [relative_error(a, b.double()) for a, b in zip(found, expected, strict=True)]
            assert max(errors[:1] + errors[3:]) <= tolerance
            if max(errors[1:3]) <= tolerance:
                break
        assert max(errors) <= tolerance
