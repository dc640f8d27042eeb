from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

from pcssl import ops
from pcssl.native import instruction_sets
from pcssl.ops import cpu, cuda
from tests.emulator.backend import emulated_backend

# Only the instrumented build has "wide".
CPU_NAMES = instruction_sets() + ["wide"] * bool(find_spec("_pcssl_wide"))
CUDA_NAMES = ["emulated"] + ["gpu"] * (torch.cuda.is_available() and cuda.is_built())
PORTABLE_NAMES = [f"{name}-portable" for name in CUDA_NAMES]


def in_use(name):
    if name.startswith("emulated"):
        found = emulated_backend(tensor_cores=name == "emulated")
    elif name.startswith("gpu"):
        found = cuda.CudaBackend("cuda", cuda.cuda_module(), torch.device("cuda", 0))
        found.tensor_cores = name == "gpu"
    else:
        found = cpu.CpuBackend(name, import_module(f"_pcssl_{name}"))
    with ops.use_backend(found):
        yield found
        ops.check_indices(found.device)


@pytest.fixture(params=CPU_NAMES + CUDA_NAMES)
def backend(request):
    """Runs a test on every back end that this machine has."""
    yield from in_use(request.param)


@pytest.fixture(params=CUDA_NAMES + PORTABLE_NAMES)
def either_cuda_backend(request):
    """With tensor cores, and without. Layers of other than the standard widths never use them."""
    yield from in_use(request.param)


@pytest.fixture(params=CPU_NAMES + CUDA_NAMES + PORTABLE_NAMES)
def knn_backend(request):
    yield from in_use(request.param)


@pytest.fixture(params=CPU_NAMES)
def cpu_backend(request):
    yield from in_use(request.param)


@pytest.fixture(params=CUDA_NAMES)
def cuda_backend(request):
    yield from in_use(request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
