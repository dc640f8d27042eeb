import numpy as np
import pytest

from pcssl.workflows.report import write_report
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.runs import tiny_run
from tests.fixtures.tasks import tiny_finetune, write_s3dis, write_shapes
from tests.report.reading import AWKWARD


@pytest.fixture(scope="package")
def root(tmp_path_factory):
    """A run of each kind. The classes of `parts` have awkward names, and so has its run."""
    root = tmp_path_factory.mktemp("private-folder")
    write_modelnet(root / "blobs")
    tiny_run(root / "blobs", root / "runs/smile")
    tiny_run(root / "blobs", root / "runs/moment", "pointmoment", seed=3)
    generator = np.random.default_rng(0)
    for number in range(24):
        path = root / "parts" / AWKWARD[number % 3] / f"{AWKWARD[number % 2]} {number}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, generator.normal(size=(32, 3)) * np.roll([1, 0.1, 0.1], number))
    tiny_finetune("classify", root / "parts", root / "runs" / AWKWARD[0])
    tiny_finetune("partseg", write_shapes(root / "shapes"), root / "runs/parts")
    tiny_finetune("semseg", write_s3dis(root / "rooms"), root / "runs/rooms")
    return root


@pytest.fixture(scope="package")
def everything(root):
    names = "smile", AWKWARD[0], "parts", "rooms"
    return write_report([root / "runs" / name for name in names], root / "out/all.html")
