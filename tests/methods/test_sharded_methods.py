"""Two processes with unequal shards get one process's loss, gradients and state."""

import torch

from pcssl import distributed, encoders, methods
from tests.fixtures.processes import on_two_ranks_of_gloo
from tests.fixtures.runs import narrow


def two_steps(name, shard):
    torch.manual_seed(0)
    encoder = encoders.create("pointnet", **narrow("pointnet")).double()
    local = {"crops": 2 * (name != "byol")}
    method = methods.create(name, 16, hidden_width=12, embedding_width=6, local=local).double()
    method.begin(encoder)
    trained = [p for p in (*encoder.parameters(), *method.parameters()) if p.requires_grad]
    for step, views in enumerate(torch.randn(2, 2, 7, 24, 3, dtype=torch.float64)):
        loss = method(encoder, views[:, shard].unbind(), torch.tensor(step)).loss
        gradients = torch.autograd.grad(loss, trained)
        distributed.average_gradients(gradients)
        with torch.no_grad():
            for parameter, gradient in zip(trained, gradients, strict=True):
                parameter -= 0.01 * gradient
            method.after_step(encoder, torch.tensor(step))
    return loss, encoder.state_dict(), method.state_dict()


def compare_on_rank(group, rank):
    for name in methods.METHODS.names:
        expected = two_steps(name, slice(None))
        with distributed.sharded_over(group, [2, 5]):
            torch.testing.assert_close(two_steps(name, [slice(2), slice(2, None)][rank]), expected)


def test_every_method_matches_one_process():
    on_two_ranks_of_gloo(compare_on_rank)
