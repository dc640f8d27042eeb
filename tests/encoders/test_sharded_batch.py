"""Two processes with unequal shards compute what one does on the whole batch."""

import torch

from pcssl import distributed, encoders, ops
from tests.fixtures.processes import on_two_ranks_of_gloo
from tests.fixtures.runs import narrow
from tests.ops.cases import assert_near, normal


def one_step(name, dtype, shard):
    torch.manual_seed(0)
    encoder = encoders.create(name, **narrow(name)).to(dtype)
    clouds = normal(7, 24, 3) + torch.arange(7)[:, None, None] / 4
    ops.mixed_moments(distributed.gather_rows(encoder(clouds[shard]))).sum().backward()
    gradients = torch.cat([parameter.grad.flatten() for parameter in encoder.parameters()])
    distributed.average_gradients([gradients])
    return gradients, *encoder.buffers()


def compare_on_rank(group, rank):
    for name in encoders.ENCODERS.names:
        for dtype in (torch.float32, torch.float64):  # the kernels, then the references
            expected = one_step(name, dtype, slice(None))
            with distributed.sharded_over(group, [2, 5]):
                found = one_step(name, dtype, [slice(2), slice(2, None)][rank])
            for pair in zip(found, expected, strict=True):
                assert_near(pair[0], pair[1].double(), 1e-4, f"{name} in {dtype}")


def test_gradients_and_running_statistics_match_one_process():
    on_two_ranks_of_gloo(compare_on_rank)
