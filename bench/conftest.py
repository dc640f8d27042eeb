"""A benchmark fails only if its sides disagree or a command fails. The tables give the verdicts."""

import shutil
from functools import cache
from pathlib import Path

import pytest
import torch

from bench import cases
from bench.contest import ROUNDS, contest
from bench.libraries import why_missing
from bench.materials import Materials
from bench.tables import Results
from pcssl import native, ops

_RESULTS = Results()


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="try the benchmarks out at tiny sizes")
    parser.addoption("--eager", action="store_true", help="leave out the peers that are compiled")


@pytest.fixture(scope="session")
def results():
    return _RESULTS


@pytest.fixture(scope="session")
def tiny(pytestconfig):
    return pytestconfig.getoption("tiny")


@pytest.fixture(scope="session")
def materials(tmp_path_factory, tiny, results):
    made = Materials(tmp_path_factory.mktemp("materials"), tiny)
    if made.real_modelnet is None:
        why = "PCSSL_TEST_DATA is not set, or --tiny is: generated shapes stand in for it"
        results.add_row("missing", "ModelNet40", why)
    yield made
    shutil.rmtree(made.root)


@pytest.fixture(scope="session")
def product_rates(tiny, results):
    """GFLOP/s of each library's float32 product, with every instruction or on AVX2 alone."""

    @cache
    def measure(avx2):
        case = cases.on_avx2(cases.PRODUCT) if avx2 else cases.PRODUCT
        case = cases.shrunk(case) if tiny else case
        gigaflop = 2e-9 * case.size["rows"] * case.size["depth"] * case.size["columns"]
        found = contest(case, rounds=1 if tiny else 2 * ROUNDS)
        rates = {side: gigaflop / each.seconds for side, each in found.items()}
        for side, rate in rates.items():
            results.add_row("peaks", "AVX2" if avx2 else "all", side, f"{rate:.0f}")
        return rates

    return measure


@pytest.fixture(scope="session")
def fitted(pytestconfig, tiny, results, product_rates):
    """Gives a case the size and the sides that this run and this machine allow."""

    def why_not(side):
        if "bfloat16" in side and "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
            return "the processor has no bfloat16 product"
        if "compiled" in side and pytestconfig.getoption("eager"):
            return "--eager"
        return why_missing(side)

    def with_product(side):
        if "algebra" not in side:
            return side
        rates = product_rates(False)
        form = "conv" if rates["convolution"] > rates["torch.mm"] else "mm"
        return side.replace("algebra", f"algebra-{form}")

    def fit(case):
        if case.avx2 and "avx2" not in native.instruction_sets():
            pytest.skip("the processor has no AVX2")
        for side in filter(why_not, case.sides):
            results.add_row("missing", side, why_not(side))
        sides = tuple(with_product(side) for side in case.sides if not why_not(side))
        return (cases.shrunk(case) if tiny else case)._replace(sides=sides)

    return fit


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    result = yield  # pytest-benchmark's own table comes first
    if _RESULTS.rows:
        backend = ops.backend_name("cpu")
        setting = f"{backend}, {torch.get_num_threads()} threads, torch {torch.__version__}"
        terminalreporter.section(f"ratios: {setting}")
        for line in _RESULTS.markdown(avx512=backend.endswith("avx512")):
            terminalreporter.write_line(line)
    return result
