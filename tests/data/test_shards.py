import numpy as np
import pytest

from pcssl.data import open_data
from pcssl.errors import PcsslError
from tests.fixtures.benchmarks import CLASSES, blobs, real_data, write_modelnet, write_shard

SAVED_FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "no last newline": lambda text: text.rstrip(),
    "padded": lambda text: text.replace("\n", " \t\n"),
    "comment": lambda text: "# exported list\n" + text,
}
SHARD_LIST_FORMS = SAVED_FORMS | {
    "upper case": str.upper,
    "backslashes": lambda text: text.replace("/", "\\"),
}


@pytest.fixture
def written(tmp_path):
    return write_modelnet(tmp_path)


def rewrite(path, change):
    path.write_bytes(change(path.read_text()).encode())


def test_modelnet_splits_are_read_as_stored(tmp_path, written):
    data = open_data(tmp_path)
    assert data.class_names == CLASSES
    for split, (xyz, labels) in written.items():
        clouds = data.read(split)
        np.testing.assert_array_equal(clouds.xyz, xyz)
        np.testing.assert_array_equal(clouds.labels, labels)
        assert clouds.labels.dtype == np.int64


def test_shapenetpart_has_parts_and_names_without_numbers(tmp_path):
    xyz, labels = blobs(6, 8)
    parts = np.arange(48, dtype=np.uint8).reshape(6, 8)
    write_shard(tmp_path / "ply_data_train0.h5", data=xyz, label=labels[:, None], pid=parts)
    (tmp_path / "all_object_categories.txt").write_text(
        "Airplane\t02691156\nBag 02773838\nCoffee mug\t03797390\n"
    )
    data = open_data(tmp_path)
    assert data.class_names == ("Airplane", "Bag", "Coffee mug")
    chosen = data.read("train").select(np.array([4, 1]))
    np.testing.assert_array_equal(chosen.point_fields["label"], parts[[4, 1]])
    np.testing.assert_array_equal(chosen.labels, labels[[4, 1]])


@pytest.mark.parametrize("form", SHARD_LIST_FORMS)
def test_shard_list_reads_the_same_however_it_is_saved(tmp_path, written, form):
    rewrite(tmp_path / "train_files.txt", SHARD_LIST_FORMS[form])
    np.testing.assert_array_equal(open_data(tmp_path).read("train").xyz, written["train"][0])


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_class_list_reads_the_same_however_it_is_saved(tmp_path, written, form):
    rewrite(tmp_path / "shape_names.txt", SAVED_FORMS[form])
    assert open_data(tmp_path).class_names == CLASSES


def test_unlisted_shards_are_read_in_numeric_order(tmp_path):
    written = write_modelnet(tmp_path, train=(2,) * 12)
    (tmp_path / "train_files.txt").unlink()
    np.testing.assert_array_equal(open_data(tmp_path).read("train").xyz, written["train"][0])


def test_shards_without_labels_are_unlabelled(tmp_path):
    write_shard(tmp_path / "ply_data_train0.h5", data=blobs(4, 8)[0])
    assert open_data(tmp_path).read("train").labels is None


def test_a_damaged_test_split_does_not_stop_reading_the_training_split(tmp_path, written):
    (tmp_path / "ply_data_test0.h5").write_bytes(b"junk")
    data = open_data(tmp_path)
    assert len(data.read("train")) == 30
    with pytest.raises(PcsslError, match=r"ply_data_test0\.h5 is damaged"):
        data.read("test")


def with_value(xyz, value):
    xyz = xyz.astype(np.float64)
    xyz[3, 5, 1] = value
    return xyz


XYZ, LABELS = blobs(12, 32)
BAD_SHARDS = {
    "NaN or infinite coordinates in 1 of its 12 clouds, first in cloud 3": {
        "data": with_value(XYZ, np.nan),
        "label": LABELS,
    },
    "NaN or infinite": {"data": with_value(XYZ, 1e300), "label": LABELS},
    "no array 'data'": {"points": XYZ},
    r"shape \(12, 3, 32\)": {"data": XYZ.transpose(0, 2, 1), "label": LABELS},
    "must hold numbers": {"data": np.full((2, 2, 3), b"x")},
    "clouds of 16 points": {"data": XYZ[:, :16], "label": LABELS},
    r"\(arrays: data\)": {"data": XYZ},
    "one class number for each of the 12": {"data": XYZ, "label": LABELS[:5]},
    "label 3, but labels must be whole numbers from 0 to 2": {"data": XYZ, "label": LABELS + 1},
    "label -1": {"data": XYZ, "label": LABELS - 1},
    "label 0.5": {"data": XYZ, "label": LABELS / 2},
    r"'pid' .* has shape \(12,\)": {"data": XYZ, "label": LABELS, "pid": LABELS},
}


@pytest.mark.parametrize("cause", BAD_SHARDS)
def test_a_bad_shard_is_named_with_its_cause(tmp_path, written, cause):
    write_shard(tmp_path / "ply_data_train1.h5", **BAD_SHARDS[cause])
    with pytest.raises(PcsslError, match=cause) as caught:
        open_data(tmp_path).read("train")
    assert "ply_data_train1.h5" in str(caught.value)


@pytest.mark.parametrize("kept_share", [0, 0.1, 0.9])
def test_a_cut_shard_is_damaged(tmp_path, written, kept_share):
    shard = tmp_path / "ply_data_train0.h5"
    shard.write_bytes(shard.read_bytes()[: int(kept_share * shard.stat().st_size)])
    with pytest.raises(PcsslError, match=r"ply_data_train0\.h5 is damaged"):
        open_data(tmp_path).read("train")


@pytest.mark.parametrize("listed", [True, False])
def test_a_missing_shard_fails_the_split(tmp_path, written, listed):
    (tmp_path / "ply_data_train0.h5").unlink()
    if not listed:
        (tmp_path / "train_files.txt").unlink()
    with pytest.raises(PcsslError, match=r"ply_data_train0\.h5"):
        open_data(tmp_path).read("train")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "lists nothing"),
        (b"ply_data_train0.h5\nply_data_train0.h5\n", "twice"),
        ("ply_data_train0.h5\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, written, content, cause):
    (tmp_path / "train_files.txt").write_bytes(content)
    with pytest.raises(PcsslError, match=cause):
        open_data(tmp_path).read("train")


def test_a_missing_test_split_suggests_validation(tmp_path):
    write_modelnet(tmp_path, test=())
    with pytest.raises(PcsslError, match=r"no test split.*--split validation"):
        open_data(tmp_path).read("test")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), (".", "holds no data set")],
)
def test_a_path_that_is_no_data_set_says_what_to_pass(tmp_path, name, cause):
    (tmp_path / "notes.md").touch()
    with pytest.raises(PcsslError, match=f"{cause}.*Pass a folder"):
        open_data(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "classes", "least_train"), [("modelnet40", 40, 9840), ("shapenetpart", 16, 12137)]
)
def test_real_benchmarks_are_read_whole(name, classes, least_train):
    data = open_data(real_data(name))
    train = data.read("train")
    assert data.class_names[0].lower() == "airplane"
    assert len(data.class_names) == len(np.unique(train.labels)) == classes
    assert len(train) >= least_train
    assert np.linalg.norm(train.xyz[:100], axis=2).max() == pytest.approx(1, abs=0.01)
