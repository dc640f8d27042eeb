"""The collectives of one pre-training step at the default widths and batch, and their bytes.

torchrun --standalone --nproc-per-node 2 bench/collectives.py [METHOD:ENCODER ...]
"""

import sys
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch.distributed as dist

import pcssl
from pcssl.team import launched_team
from pcssl.training.plan import Plan

CASES = [f"{m}:{e}" for e in ("dgcnn", "pointnet") for m in ("pointsmile", "pointmoment")]


class _MeasuredError(Exception):
    pass


def messages_of_a_step(train):
    """The bytes of each all-reduce in the second step of `train()`; the first has extra checks."""
    sizes, learning_rate, all_reduce = [], Plan.learning_rate, dist.all_reduce

    def at_step(plan, number):
        if number == 2:
            raise _MeasuredError
        sizes.clear()
        return learning_rate(plan, number)

    def counted(tensor, *arguments, **options):
        sizes.append(tensor.nbytes)
        return all_reduce(tensor, *arguments, **options)

    with patch.object(Plan, "learning_rate", at_step), patch.object(dist, "all_reduce", counted):
        try:
            train()
        except _MeasuredError:
            return sizes
    raise ValueError("the run has fewer than three steps")


def measure(method, encoder):
    # No message depends on the number of points.
    with TemporaryDirectory() as out:
        options = {"out": out, "batch_size": 64, "points": 32, "progress": False}
        return messages_of_a_step(lambda: pcssl.pretrain(method, encoder=encoder, **options))


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        *layers, gradients, flags = measure(*case.split(":"))
        if launched_team().leads:
            print(
                f"{case}: {len(layers) + 2} all-reduces: {len(layers)} of BatchNorm and the loss "
                f"({sum(layers):,} bytes), the gradients ({gradients:,}), the flags ({flags})"
            )
