"""Times every side of every case. A test fails only if the sides disagree on the result."""

import math
import time

import pytest

from bench.cases import CASES
from bench.contender import PEER_ALLOCATOR, Contender
from bench.ratios import Measurement

SHORTEST_ROUND = 0.05  # seconds; the message to the contender takes about 0.00005
TIME_PER_SIDE = 1.5


@pytest.mark.parametrize(
    ("case", "side"),
    [pytest.param(case, side, id=f"{case.name}-{side}") for case in CASES for side in case.sides],
)
def test_speed(benchmark, measurements, case, side):
    arguments = case.workload, side, case.size
    ours = side.startswith("pcssl")
    with Contender(*arguments, {} if ours else PEER_ALLOCATOR) as contender:
        contender.run()
        start = time.perf_counter()
        contender.run()
        once = time.perf_counter() - start
        repeats = math.ceil(SHORTEST_ROUND / once)
        rounds = max(3, round(TIME_PER_SIDE / (once * repeats)))
        benchmark.group = case.name
        benchmark.pedantic(contender.run, (repeats,), rounds=rounds)
    if not ours:  # memory is measured with the stock allocator on every side
        with Contender(*arguments, {}) as contender:
            pass

    found = Measurement(benchmark.stats["median"] / repeats, contender.megabytes, contender.digest)
    benchmark.extra_info.update(found._asdict(), repeats=repeats)
    first = next(iter(measurements.setdefault(case.name, {}).values()), found)
    measurements[case.name][side] = found
    tolerance = 2e-2 if "bfloat16" in side else case.tolerance
    assert found.digest == pytest.approx(first.digest, rel=tolerance)
