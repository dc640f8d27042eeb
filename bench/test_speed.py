"""Operators and training steps, beside their peers and their floors."""

import statistics

import pytest

from bench import arithmetic, cases
from bench.contest import ROUNDS, contest, ready
from bench.targets import checks_of


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{group} {case.name}")
        for group, members in cases.GROUPS.items()
        for case in members
    ],
)
def test_speed(benchmark, results, fitted, product_rates, tiny, case):
    case = fitted(case)
    gigaflop = arithmetic.gigaflop(case.workload, **case.size)
    rate = gigaflop and max(product_rates(case.avx2).values())
    found = contest(case, benchmark, 1 if tiny else ROUNDS)
    benchmark.extra_info.update({side: each._asdict() for side, each in found.items()})
    results.checks += checks_of(case, found, results.add_contest(case.name, found, gigaflop, rate))


@pytest.mark.parametrize("encoder", ["dgcnn", "pointnet"])
def test_ten_times_the_batch(results, fitted, encoder):
    few = fitted(cases.step(encoder, 12, 1024, ("pcssl",))._replace(weighed=()))
    many = few._replace(size=few.size | {"clouds": 10 * few.size["clouds"]})
    with ready((few, "pcssl"), (many, "pcssl")) as contenders:
        turns = [[each.take_turn() for each in contenders] for _ in range(3)]
    results.add_growth(few.name, *map(statistics.median, zip(*turns, strict=True)))
