import json
import shutil

import h5py
import numpy as np
import pytest
import torch

from pcssl import PcsslError, ops
from pcssl.data import DataOptions
from pcssl.data.packing import pack
from pcssl.data.summary import summarize
from tests.fixtures.benchmarks import blobs, write_modelnet, write_shard
from tests.fixtures.shapes import labels_by_name, opened, write_box, write_table


@pytest.fixture
def packed(tmp_path):
    write_modelnet(tmp_path / "set")
    return pack(tmp_path / "set", tmp_path / "set.h5").path


def test_a_packed_folder_reads_as_the_folder_did_with_its_options(tmp_path):
    for number, name in enumerate(["a/1.stl", "a/é.off", "b/3.obj", "b/test/4.ply"]):
        write_box(tmp_path / "parts" / name, (1, 2, 3 + number))
    (tmp_path / "parts" / "bad.ply").touch()
    options = {"up": "z", "scale": "keep", "features": "normals"}
    pack(tmp_path / "parts", tmp_path / "new" / "p.h5", DataOptions(**options), points=64)
    folder, file = opened(tmp_path / "parts", 64, **options), opened(tmp_path / "new" / "p.h5")
    expected = {
        split: (labels_by_name(folder, split), folder.read(split)) for split in folder.splits
    }
    shutil.rmtree(tmp_path / "parts")
    for split, (labels, clouds) in expected.items():
        assert labels_by_name(file, split) == labels
        np.testing.assert_array_equal(file.read(split).inputs, clouds.inputs)
    assert summarize(file).skipped == [("bad.ply", "is empty.")]

    table = write_table(tmp_path / "t.csv", [("3", "washer")])
    changed = opened(tmp_path / "new" / "p.h5", labels=table, scale="unit", features="none")
    assert labels_by_name(changed)["b/3.obj"] == "washer"
    assert changed.read("train").inputs.shape == (3, 64, 3)
    np.testing.assert_allclose(
        np.linalg.norm(changed.read("train").xyz, axis=2).max(1), 1, atol=0.1
    )


def test_a_packed_benchmark_keeps_its_clouds_as_stored(tmp_path, packed):
    for split in ("train", "test"):
        np.testing.assert_array_equal(
            opened(packed).read(split).xyz, opened(tmp_path / "set").read(split).xyz
        )
    assert opened(packed).benchmark


def test_farthest_sampling_thins_shards_with_their_parts(tmp_path):
    xyz, parts = blobs(4, 50)[0], np.tile(np.arange(50), (4, 1))
    write_shard(tmp_path / "ply_data_train0.h5", data=xyz, pid=parts)
    result = pack(tmp_path, tmp_path / "out" / "p.h5", DataOptions(sampling="farthest"), points=10)
    clouds, chosen = (
        opened(result.path).read("train"),
        ops.farthest_points(torch.tensor(xyz).double(), 10).numpy(),
    )
    np.testing.assert_array_equal(clouds.point_fields["label"], chosen)
    np.testing.assert_array_equal(clouds.xyz, xyz[np.arange(4)[:, None], chosen])


def test_nothing_is_replaced_unasked_or_by_a_failed_run(tmp_path, packed):
    before = packed.read_bytes()
    with pytest.raises(PcsslError, match="already exists"):
        pack("demo", packed)
    with pytest.raises(PcsslError, match="is the data that is being packed"):
        pack(packed, packed, force=True)
    (tmp_path / "set" / "ply_data_test0.h5").unlink()
    with pytest.raises(PcsslError, match="ply_data_test0"):
        pack(tmp_path / "set", packed, force=True)
    assert packed.read_bytes() == before
    assert pack("demo", packed, force=True).splits == {"train": 768, "test": 1024}


def test_another_version_and_damage_are_refused(packed):
    with h5py.File(packed, "r+") as file:
        file["xyz"][3, 0, 0] = np.nan
    with pytest.raises(PcsslError, match="NaN"):
        np.asarray(opened(packed).read("train").xyz)
    with h5py.File(packed, "r+") as file:
        file.attrs["pcssl"] = json.dumps({"format_version": 2})
    with pytest.raises(PcsslError, match="packed format 2"):
        opened(packed)
    packed.write_bytes(packed.read_bytes()[:5000])
    with pytest.raises(PcsslError, match="damaged"):
        opened(packed)


@pytest.mark.parametrize(
    "key",
    [3, -1, slice(2, 9, 3), np.array([5, 0, 5]), np.arange(30) > 20, (slice(None), 2, 1)],
    ids=range(6),
)
def test_mapped_rows_index_as_an_array_does(tmp_path, packed, key):
    expected = opened(tmp_path / "set").read("train").xyz[key]
    np.testing.assert_array_equal(opened(packed).read("train").xyz[key], expected, strict=True)
