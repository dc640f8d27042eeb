"""DGCNN's embeddings through each interface, beside the textbook in evaluation mode."""

import numpy as np

from bench import arithmetic, command
from bench.cases import Case
from bench.contest import ROUNDS, contest
from bench.targets import Check

_INTERFACES = {"pcssl": "Python", "pcssl-sklearn": "scikit-learn"}
FILES = 5000


def test_interfaces(benchmark, results, materials, fitted, product_rates, tiny, tmp_path):
    model = materials.model("pretrain")
    size = {"encoder": "dgcnn", "clouds": 32, "points": 1024, "model": str(model)}
    sides = (*_INTERFACES, "textbook", "textbook-compiled")
    case = fitted(Case("dgcnn embedding", "embedding", size, sides, weighed=()))
    found = contest(case, benchmark, 1 if tiny else ROUNDS)
    ours = {f"{name}, 32 arrays": found.pop(side) for side, name in _INTERFACES.items()}

    shapes = materials.shapes(FILES)
    cost = command.run("embed", model, shapes, "--out", tmp_path / "all.npz")
    share = case.size["clouds"] / len(np.load(tmp_path / "all.npz")["names"])
    ours[f"CLI with start-up, for 32 of {FILES:,} files"] = found["textbook"]._replace(
        seconds=cost.seconds * share
    )

    gigaflop = arithmetic.gigaflop(case.workload, **case.size)
    for interface, measured in ours.items():
        name, rate = f"{case.name}: {interface}", max(product_rates(False).values())
        floor = results.add_contest(name, found | {"pcssl": measured}, gigaflop, rate)
        speed_up = found["textbook"].seconds / measured.seconds
        results.checks.append(Check("embedding", interface, speed_up, floor))


def test_large_cloud(results, materials, tmp_path):
    cloud, out = materials.shapes(1, 100_000), tmp_path / "large.npz"
    cost = command.run("embed", materials.model("pretrain"), cloud, "--points", "all", "--out", out)
    assert np.isfinite(np.load(out)["embeddings"]).all()
    figures = f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}"
    results.add_row("commands", "`embed --points all`", "100,000 points", *figures)
    results.checks.append(Check("large cloud", "`embed --points all`", cost.megabytes / 1024))
