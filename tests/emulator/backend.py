"""The CUDA back end on CPU tensors, with its .cu sources run by the emulator."""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec

import torch

from pcssl.ops.backend import Backend, Context
from pcssl.ops.cuda import CudaBackend
from tests.native.builds import ROOT, build


class EmulatedBackend(CudaBackend):
    launch = Backend.launch
    has_bfloat16 = splits_float32 = True
    order = 0
    # With two multiprocessors, even a test's few clouds get the kernels that fill a real GPU.
    multiprocessors, shared_bytes = 2, 227 << 10

    def context(self):
        self.module.set_order(self.order)
        self.module.set_gpu(self.multiprocessors, self.shared_bytes)
        return Context(self.device, 1, 0, self.bad_index, partial(self.empty, dtype=torch.uint8))

    def matmul(self, a, b, out, **options):
        if a.dtype != out.dtype:  # torch has such a product on GPUs alone
            a, b = a.to(out.dtype), b.to(out.dtype)
        return super().matmul(a, b, out, **options)

    def empty(self, *shape, dtype=torch.float32):
        """Spoiled, so that reading what was never written shows."""
        return torch.full(shape, torch.nan if dtype.is_floating_point else 255, dtype=dtype)


@cache
def _module():
    if not find_spec("_pcssl_emulated"):  # an instrumented build comes through PYTHONPATH
        folder = ROOT / "build" / f"emulated-{sys.implementation.cache_tag}"
        sys.path.append(str(build(folder, ["emulated"])))
    return import_module("_pcssl_emulated")


def emulated_backend(order=2, tensor_cores=True):
    """Threads run in ascending order (0), descending order (1) or a shuffle with this seed."""
    backend = EmulatedBackend("cuda-emulated", _module(), torch.device("cpu"))
    backend.order, backend.tensor_cores = order, tensor_cores
    return backend
