import pytest

from bench import arithmetic, cases
from bench.contest import Measurement
from bench.tables import Results
from bench.targets import Check, checks_of, verdict


def test_the_arithmetic_of_a_step():
    last_layer, graphs = 3 * 512 * 1024, 1024 * (3 + 64 + 64 + 128)
    blocks = 3 * 2 * (3 * 64 + 64 * 64 + 64 * 128 + 128 * 256)
    found = arithmetic.gigaflop("step", encoder="dgcnn", clouds=5, points=1024)
    assert found == pytest.approx(5 * 1024 * 2e-9 * (last_layer + graphs + blocks))
    assert arithmetic.gigaflop("step", encoder="pointnet", points=1024) == pytest.approx(0.44, 0.01)


@pytest.mark.parametrize(
    ("check", "avx512", "expected"),
    [
        (Check("dgcnn", "", 13), True, "met"),
        (Check("dgcnn", "", 7, floor=1.26), True, "short"),
        (Check("dgcnn", "", 7, floor=1.26), False, "met"),
        (Check("dgcnn", "", 7, floor=1.25), True, "met by the floor"),
        (Check("step peers", "", 1.5), False, "short"),
        (Check("dgcnn memory", "", 7), False, "short"),
        (Check("epoch", "", 1.2), True, "met"),
        (Check("epoch", "", 1.21), True, "short"),
    ],
)
def test_the_two_rules(check, avx512, expected):
    assert verdict(check, avx512) == expected


def test_a_loss_to_the_fastest_peer_is_in_the_tables():
    results, case = Results(), cases.step("pointnet", 2, 64, row="pointnet")
    seconds = {"pcssl": 1, "pcssl-bfloat16": 0.1, "textbook": 6, "algebra": 0.5}
    found = {side: Measurement(each) for side, each in seconds.items()}
    results.checks += checks_of(case, found, results.add_contest(case.name, found, 100, 400))
    lines = list(results.markdown(avx512=True))
    assert "| PointNet step | 5x the textbook | 6x the textbook | met |" in lines
    loss = "pointnet step 2x64, algebra | 0.5x the fastest peer | 4.00x | short"
    assert f"| Each whole step | {loss} |" in lines
    assert "| Each operator | 2x the fastest peer |  | not measured |" in lines
