import numpy as np
import pytest

from pcssl.data import DataOptions, open_data
from pcssl.data.catalog import Cutting
from pcssl.data.splits import find_families
from pcssl.errors import PcsslError
from tests.fixtures.tasks import scan, write_points


def blocks_of(path, side=1.0, up="z"):
    options = DataOptions(point_labels="kind")
    return open_data(path, options, points=512, cutting=Cutting(side, up)).read_checked("train")


def test_each_point_is_in_one_block_with_its_label_and_its_place(tmp_path):
    columns = {name: values.round(4) for name, values in scan(0).items()}
    blocks = blocks_of(write_points(tmp_path / "site.csv", **columns))
    xyz = np.column_stack([columns[axis] for axis in "xyz"])
    assert (len(blocks), blocks.counts.sum(), len(set(find_families(blocks)))) == (2, 600, 1)
    real = np.arange(blocks.points) < blocks.counts[:, None]
    position, labels = (
        np.asarray(blocks.point_fields[n])[real] for n in ("room_position", "label")
    )
    restored = xyz.min(axis=0) + position * np.ptp(xyz, axis=0)
    distances = np.linalg.norm(restored[:, None] - xyz, axis=2)
    assert distances.min(axis=1).max() < 1e-5
    assert sorted(distances.argmin(axis=1)) == list(range(600))
    np.testing.assert_array_equal(labels, columns["kind"][distances.argmin(axis=1)])
    assert np.abs(np.asarray(blocks.xyz)[..., :2]).max() <= 0.5


def test_units_and_the_up_axis_change_nothing_once_stated(tmp_path):
    x, y, z, kind = (values.round(4) for values in scan(0).values())
    metres = blocks_of(write_points(tmp_path / "m.csv", x=x, y=y, z=z, kind=kind))
    turned = write_points(tmp_path / "mm.csv", x=1000 * x, y=1000 * z, z=-1000 * y, kind=kind)
    np.testing.assert_allclose(blocks_of(turned, 1000, "y").xyz, metres.xyz, atol=1e-5)
    with pytest.raises(PcsslError, match=r"mm\.csv has no block with 100 points.*--block-size"):
        blocks_of(turned)


def test_points_lost_to_sparse_blocks_are_reported(tmp_path, caplog):
    columns = scan(0)
    columns["x"][:150] += 10 * np.arange(1, 151)
    blocks_of(write_points(tmp_path / "site.csv", **columns))
    assert "has 25% of its points in blocks of under 100" in caplog.text
