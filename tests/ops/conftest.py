from importlib import import_module
from importlib.util import find_spec

import pytest
import torch

from pcssl.ops import backends

BACKENDS = {name: backends.cpu_backend(name) for name in backends.instruction_sets()}
if find_spec("_pcssl_wide"):  # only the sanitizer build has it
    BACKENDS["wide"] = backends.CpuBackend("wide", import_module("_pcssl_wide"))


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs a test on every back end that this machine has."""
    with backends.use_backend(BACKENDS[request.param]):
        yield BACKENDS[request.param]


@pytest.fixture(
    params=[name for name, found in BACKENDS.items() if hasattr(found.module, "matmul")]
)
def cpu_backend(request):
    with backends.use_backend(BACKENDS[request.param]):
        yield BACKENDS[request.param]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
