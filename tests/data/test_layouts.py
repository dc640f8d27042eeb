"""Each benchmark's layout, on small files written as its download has them."""

import json
import shutil

import numpy as np
import pytest

from pcssl import PcsslError
from pcssl.data.summary import summarize
from tests.fixtures.benchmarks import blobs, real_data, write_modelnet, write_shard
from tests.fixtures.shapes import cloud, labels_by_name, opened, write_box, write_cloud

TEN = [
    "bathtub",
    "bed",
    "chair",
    "desk",
    "dresser",
    "monitor",
    "night_stand",
    "sofa",
    "table",
    "toilet",
]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("form", ["parent", "zip", "gztar", "folder of the zip"])
def test_a_benchmark_is_found_in_its_parent_or_its_archive(tmp_path, form):
    source = tmp_path / "parent"
    written = write_modelnet(source / "data" / "set")
    write(source / "__MACOSX" / "set" / "ply_data_train0.h5", "junk")
    if form != "parent":
        source = shutil.make_archive(tmp_path / "in" / "set", form.split()[-1], source)
    data = opened(tmp_path / "in" if "folder" in form else source)
    assert data.name == "set"
    np.testing.assert_array_equal(data.read("test").xyz, written["test"][0])


def test_two_benchmarks_or_one_among_other_shapes_are_not_chosen_between(tmp_path):
    write_modelnet(tmp_path / "a")
    write_box(tmp_path / "mine" / "bolt.stl")
    with pytest.raises(PcsslError, match=r"both a benchmark.*mine/bolt\.stl"):
        opened(tmp_path)
    write_modelnet(tmp_path / "b")
    with pytest.raises(PcsslError, match="holds 2 benchmarks"):
        opened(tmp_path)


def test_modelnet10_is_taken_out_of_larger_shards_with_their_normals(tmp_path):
    names, xyz = ["airplane", *TEN[:3], "cone", *TEN[3:]], blobs(24, 8)[0]
    write_shard(tmp_path / "ply_data_train0.h5", data=xyz, normal=-xyz, label=np.arange(24) % 12)
    write(tmp_path / "shape_names.txt", "\n".join(names))
    data = opened(tmp_path, variant="ModelNet10", features="normals")
    kept = [row for row in range(24) if names[row % 12] in TEN]
    assert list(labels_by_name(data).values()) == TEN * 2
    np.testing.assert_array_equal(data.read("train").inputs, np.dstack([xyz, -xyz])[kept])
    for options, cause in (
        ({"variant": "area1"}, "modelnet40, modelnet10"),
        ({"features": "color"}, "has no color"),
        ({"sampling": "farthest"}, "already chosen"),
    ):
        with pytest.raises(PcsslError, match=cause):
            opened(tmp_path, **options).read("train")


def test_shards_with_json_names(tmp_path):
    xyz, labels = blobs(6, 8)
    parts = np.arange(48).reshape(6, 8)
    for stem in ("train0", "train1", "val0", "test0"):
        write_shard(tmp_path / f"{stem}.h5", data=xyz, label=labels[:, None], seg=parts)
        write(tmp_path / f"{stem}_id2name.json", json.dumps(["mug", "bag", "cap"] * 2))
        write(tmp_path / f"{stem}_id2file.json", json.dumps([f"{stem}/{n}" for n in range(6)]))
    data = opened(tmp_path)
    assert (data.class_names, data.splits) == (
        ("mug", "bag", "cap"),
        ("train", "validation", "test"),
    )
    assert labels_by_name(data)["train1/4"] == "bag"
    np.testing.assert_array_equal(data.read("validation").point_fields["label"], parts)
    (tmp_path / "train1.h5").unlink()
    with pytest.raises(PcsslError, match=r"no train1\.h5"):
        opened(tmp_path).read("train")


def test_modelnet_as_resampled_text_keeps_the_order_of_its_points(tmp_path):
    rows = np.c_[cloud(30), np.tile([0, 0.6, 0.8], (30, 1))]
    for name in ("night_stand/night_stand_0001", "night_stand/night_stand_0002", "cone/cone_0001"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savetxt(tmp_path / f"{name}.txt", rows, delimiter=",")
    for variant, more in (("modelnet40", "cone_0001"), ("modelnet10", "")):
        write(tmp_path / f"{variant}_train.txt", f"night_stand_0001\n{more}")
        write(tmp_path / f"{variant}_test.txt", "night_stand_0002")
    assert opened(tmp_path).read("train").labels.tolist() == [23, 9]
    clouds = opened(tmp_path, variant="modelnet10", features="normals").read("train")
    assert clouds.labels.tolist() == [6]
    np.testing.assert_array_equal(clouds.xyz[0][:, 0].argsort(), rows[:, 0].argsort())
    np.testing.assert_allclose(clouds.inputs[0, :, 3:], rows[:, 3:], atol=1e-6)
    (tmp_path / "cone" / "cone_0001.txt").unlink()
    with pytest.raises(PcsslError, match=r"(?s)never used in part.*cone_0001"):
        opened(tmp_path).read("train")


def test_modelnet_meshes_stand_on_z(tmp_path):
    for name in (*TEN, "cone"):
        for number, split in enumerate(("train", "test")):
            write_box(tmp_path / "ModelNet40" / name / split / f"{name}_000{number}.off", (1, 1, 5))
    data = opened(tmp_path, variant="modelnet10")
    assert labels_by_name(data, "test") == {f"{name}/test/{name}_0001.off": name for name in TEN}
    assert np.ptp(data.read("train").xyz[0], axis=0).argmax() == 1
    assert len(opened(tmp_path).read("train")) == 11


def test_shapenet_as_ply_files(tmp_path):
    for name in ("02691156/a", "02691156/b", "04379243/c"):
        write_cloud(tmp_path / "ShapeNet" / f"{name}.ply", cloud() * [1, 1, 9])
    data = opened(tmp_path)
    assert list(labels_by_name(data).values()) == ["airplane", "airplane", "table"]
    assert np.ptp(data.read("train").xyz[0], axis=0).argmax() == 1


def test_shapenet_as_npy_files(tmp_path):
    names = ["03001627-a.npy", "02691156-b.npy", "03001627-c.npy"]
    for name in names:
        write_cloud(tmp_path / "shapenet_pc" / name, cloud())
    write(tmp_path / "ShapeNet-55" / "train.txt", "\n".join(names[:2]))
    write(tmp_path / "ShapeNet-55" / "test.txt", names[2])
    data = opened(tmp_path)
    assert labels_by_name(data) == {names[0]: "chair", names[1]: "airplane"}
    assert labels_by_name(data, "test") == {names[2]: "chair"}
    assert not data.up_is_known


def test_shapenet_as_one_npz_file(tmp_path):
    path = tmp_path / "shapenet57448xyzonly.npz"
    np.savez(path, data=blobs(7, 16)[0])
    for source in (tmp_path, path):
        assert opened(source).read("train").xyz.shape == (7, 16, 3)


def test_shapenetpart_as_text(tmp_path):
    write(tmp_path / "synsetoffset2category.txt", "Mug\t03797390\n")
    xyz = cloud(20)
    for name in "abc":
        write_cloud(
            tmp_path / "03797390" / f"{name}.txt",
            np.c_[xyz, xyz * 0 + 1, 36 + (xyz[:, 0] > xyz[:, 0].mean())],
        )
    for split, names in {"train": "aab", "val": "c", "test": "b"}.items():
        listing = json.dumps([f"shape_data/03797390/{name}" for name in names])
        write(tmp_path / "train_test_split" / f"shuffled_{split}_file_list.json", listing)
    data = opened(tmp_path)
    assert labels_by_name(data) == {"03797390/a.txt": "mug"}
    clouds = data.read("test")
    assert clouds.labels.tolist() == [11]
    np.testing.assert_array_equal(clouds.point_fields["label"][0], 36 + (clouds.xyz[0][:, 0] > 0))
    assert [data.point_class_names[part] for part in (35, 36, 49)] == [
        "motorbike/5",
        "mug/0",
        "table/2",
    ]


VARIANTS = {
    None: "main_split/{}_objectdataset.h5",
    "obj_only": "main_split_nobg/{}_objectdataset.h5",
    "pb_t25": "main_split/{}_objectdataset_augmented25_norot.h5",
    "pb_t25_r": "main_split/{}_objectdataset_augmented25rot.h5",
    "pb_t50_r": "main_split/{}_objectdataset_augmentedrot.h5",
    "PB_T50_RS": "main_split/{}_objectdataset_augmentedrot_scale75.h5",
}


def test_scanobjectnn_has_each_variant_and_obj_bg_by_default(tmp_path):
    for seed, name in enumerate([*VARIANTS.values(), "split1/{}_objectdataset.h5"]):
        for count, split in ((3, "training"), (2, "test")):
            path = tmp_path / "h5_files" / name.format(split)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_shard(
                path, data=blobs(count, 8, seed)[0], label=[14] * count, mask=-np.ones((count, 8))
            )
    for seed, variant in enumerate(VARIANTS):
        data = opened(tmp_path, variant=variant)
        np.testing.assert_array_equal(data.read("test").xyz, blobs(2, 8, seed)[0])
        assert list(labels_by_name(data).values()) == ["toilet"] * 3
    np.testing.assert_array_equal(
        opened(tmp_path / "h5_files" / "split1").read("test").xyz, blobs(2, 8, 6)[0]
    )


def test_scanobjectnn_as_crosspoint_renamed_it(tmp_path):
    (tmp_path / "main_split").mkdir()
    xyz, labels = blobs(3, 8)
    for split in ("train", "test"):
        write_shard(tmp_path / "main_split" / f"{split}.h5", data=xyz, label=labels)
    assert list(labels_by_name(opened(tmp_path)).values()) == ["bag", "bin", "box"]


def test_s3dis_blocks_follow_their_lists_order_and_split_by_area(tmp_path):
    blocks = np.random.default_rng(0).random((11, 1, 6, 9), dtype=np.float32)
    for number, block in enumerate(blocks):
        write_shard(
            tmp_path / f"ply_data_all_{number}.h5",
            data=block,
            label=np.full((1, 6), number, np.uint8),
        )
    write(tmp_path / "all_files.txt", "".join(f"indoor3d/ply_data_all_{n}.h5\n" for n in range(11)))
    write(tmp_path / "room_filelist.txt", "Area_1_office_1\n" * 9 + "Area_5_WC_1\nArea_6_hall_2\n")
    assert opened(tmp_path).read("test").point_fields["label"][:, 0].tolist() == [9]
    test = opened(tmp_path, variant="area6", up="y", features="color").read("test")
    np.testing.assert_array_equal(
        np.dstack([test.inputs, test.point_fields["room_position"]]), blocks[10]
    )
    assert list(test.groups) == ["Area_6_hall_2"]
    np.testing.assert_array_equal(opened(tmp_path).read("test").xyz[0, :, 1], blocks[9, 0, :, 2])
    write(tmp_path / "all_files.txt", "ply_data_all_0.h5")
    with pytest.raises(PcsslError, match="lists 11 blocks, but the shards hold 1"):
        opened(tmp_path)


def test_s3dis_rooms_are_cut_into_the_standard_blocks(tmp_path, caplog):
    generator, corner = np.random.default_rng(0), np.array([10, -20, 1])
    objects = {
        "floor_1": np.r_[[[0, 0, 0]], generator.random((5000, 3)) * [0.99, 0.99, 0]],
        "stairs_1": generator.random((150, 3)) * 0.9 + [1.05, 0, 0],
        "board_1": np.r_[[[3, 1, 2]], generator.random((50, 3)) * 0.9 + [2.05, 0, 0]],
    }
    for area in ("Area_1", "Area_5"):
        for name, xyz in objects.items():
            path = tmp_path / area / "office_1" / "Annotations" / f"{name}.txt"
            write_cloud(path, np.c_[xyz + corner, np.tile([255, 51, 0], (len(xyz), 1))])
    path.write_text(path.read_text() + "12.5 -19.5 1.5 185\x10187 182\n")
    clouds = opened(tmp_path, up="y").read("test")
    assert "corrupt character in board_1.txt" in caplog.text
    assert (clouds.xyz.shape, list(clouds.groups)) == ((2, 4096, 3), ["Area_5_office_1"] * 2)
    assert [set(labels) for labels in clouds.point_fields["label"][:]] == [{1}, {12}]
    assert np.allclose(clouds.point_fields["color"], [1, 0.2, 0])
    in_room = clouds.point_fields["room_position"][1] * [3, 1, 2]
    np.testing.assert_allclose(
        np.unique(in_room, axis=0), np.unique(objects["stairs_1"], axis=0), atol=1e-6
    )
    np.testing.assert_allclose(clouds.xyz[1], in_room - [*(in_room.min(0)[:2] + 0.5), 0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "layout", "skipped"),
    [
        ("modelnet10_meshes", "ModelNet10 as OFF", 0),
        ("layout_samples", "ShapeNetPart as text", 1),
        ("s3dis_area6", "S3DIS", 0),
    ],
)
def test_real_layouts_are_recognised(name, layout, skipped):
    summary = summarize(opened(real_data(name)))
    assert summary.layout.startswith(layout)
    assert len(summary.skipped) == skipped
