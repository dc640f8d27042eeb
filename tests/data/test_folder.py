import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcssl import PcsslError
from pcssl.data import workers
from pcssl.data.sampling import Sampler
from pcssl.data.summary import summarize
from tests.fixtures.benchmarks import blobs, write_shard
from tests.fixtures.shapes import cloud, labels_by_name, opened, write_box, write_cloud, write_parts


def write_named(folder, names):
    for seed, name in enumerate(names):
        write_cloud(folder / f"{name}.npy", cloud(8, seed))


@pytest.mark.parametrize(
    "expected",
    [
        {"nut/a": "nut train", "nut/old/b": "nut train", "bolt/c": "bolt train", "d": "None train"},
        {"nut/train/a": "nut train", "nut/Test/b": "nut test", "bolt/val/c": "bolt validation"},
        {"train/nut/a": "nut train", "train/bolt/b": "bolt train", "test/nut/c": "nut test"},
        {"all/nut/a": "nut train", "all/nut/b": "nut train", "all/bolt/c": "bolt train"},
        {"train/a": "train train", "train/b": "train train", "car/c": "car train"},
        {
            "nut/a": "nut train",
            "nut/b": "nut train",
            "bolt/c": "bolt train",
            "unlabeled/x/d": "None train",
        },
        {"valid/a": "valid train", "valid/b": "valid train", "bent/c": "bent train"},
        {"train/nut/1/a": "nut train", "train/pin/2/a": "pin train", "test/nut/3/a": "nut test"},
        {"17/model": "None train", "18/model": "None train"},
        {"train": "None train", "parts_test": "None test"},
    ],
    ids=[
        "classes",
        "class/split",
        "split/class",
        "wrapped",
        "toy trains",
        "unlabelled",
        "valid parts",
        "one test class",
        "one each",
        "stacks",
    ],
)
def test_sub_folders_give_classes_and_splits(tmp_path, expected):
    write_named(tmp_path, expected)
    data = opened(tmp_path)
    found = {
        n[:-4]: f"{label} {s}" for s in data.splits for n, label in labels_by_name(data, s).items()
    }
    assert found == expected


def test_side_files_are_not_shapes_and_bad_files_are_named(tmp_path, caplog):
    names = write_parts(tmp_path, each=5)
    for name in (
        "._part.ply",
        ".git/a.xyz",
        "__MACOSX/a.ply",
        "a.mtl",
        "a.png",
        "README.txt",
        "empty.ply",
        "bad.STL",
        "cad.step",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("" if "empty" in name else "junk")
    (tmp_path / "gone.obj").symlink_to("nowhere")
    (tmp_path / "circle").symlink_to(tmp_path)
    for _ in ("read", "cached"):
        clouds = opened(tmp_path).read("train")
        assert list(clouds.names) == sorted(names)
        assert [each.name for each in clouds.skipped] == [
            "bad.STL",
            "cad.step",
            "empty.ply",
            "gone.obj",
        ]
    assert "left out 4" in caplog.text
    with pytest.raises(PcsslError, match=r"empty\.ply is empty"):
        opened(tmp_path / "empty.ply").read("train")


def test_stacks_give_each_of_their_clouds_with_its_label(tmp_path):
    xyz, labels = blobs(6, 20)
    write_shard(tmp_path / "mine.h5", data=xyz * 1000 + 50, label=labels)
    clouds = opened(tmp_path).read("train")
    assert list(clouds.names) == [f"mine.h5#{row}" for row in range(6)]
    np.testing.assert_array_equal(clouds.labels, labels)
    assert clouds.xyz.shape == (6, 20, 3)
    assert np.abs(clouds.xyz).max() <= 1


def test_summary_counts_what_is_there(tmp_path):
    for name, sides in {
        "a/1.stl": (1, 2, 3),
        "a/2.obj": (1, 2, 3),
        "b/test/3.off": (5, 2, 2),
    }.items():
        write_box(tmp_path / name, sides)
    write_cloud(tmp_path / "4.xyz", np.eye(3))
    (tmp_path / "5.ply").touch()
    found = summarize(opened(tmp_path)).to_json()
    assert (found["clouds"], found["meshes"], found["labelled"]) == (4, 3, 3)
    assert found["classes"] == {"a": {"train": 2}, "b": {"test": 1}}
    assert found["extent"]["x"] == [1, 1, 5]
    assert found["duplicates"] == [["a/1.stl", "a/2.obj"]]
    assert found["skipped"] == [{"name": "5.ply", "reason": "is empty."}]


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read from now on."""
    names, sample_file = [], Sampler.sample_file

    def spy(sampler, path):
        names.append(path.name)
        if path.name == "stop.npy" and names.count(path.name) == 1:
            raise KeyboardInterrupt
        return sample_file(sampler, path)

    monkeypatch.setattr(Sampler, "sample_file", spy)
    monkeypatch.setattr(workers, "_WORTH_STARTING_SECONDS", np.inf)
    return names


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PCSSL_CACHE", str(folder))
    return folder


def test_only_changed_files_are_read_again_and_only_of_the_split(tmp_path, reads):
    write_named(tmp_path, ["train/a", "train/b", "test/c"])
    opened(tmp_path).read("train")
    opened(tmp_path, up="z", scale="keep").read("train")
    assert reads == ["a.npy", "b.npy"]
    path = tmp_path / "train" / "b.npy"
    before = path.stat()
    write_cloud(path, cloud(8, 99))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    opened(tmp_path).read("train")
    assert reads[2:] == ["b.npy"]


@given(
    st.lists(
        st.tuples(st.sampled_from("abcd"), st.sampled_from([None, "junk", 9, 12, 15])), max_size=8
    )
)
def test_the_cache_follows_any_changes_and_earlier_readers_keep_their_clouds(
    tmp_path_factory, cache, changes
):
    folder, sizes, earlier = tmp_path_factory.mktemp("shapes"), {"z": 20}, []
    write_cloud(folder / "z.npy", cloud(20, 20))
    for name, size in changes:
        (folder / f"{name}.npy").unlink(missing_ok=True)
        sizes.pop(name, None)
        if size == "junk":
            (folder / f"{name}.npy").write_text(size)
        elif size:
            write_cloud(folder / f"{name}.npy", cloud(size, size))
            sizes[name] = size
        earlier.append((opened(folder).read("train"), dict(sizes)))
    for clouds, expected in earlier:
        assert list(clouds.names) == [f"{name}.npy" for name in sorted(expected)]
        for row, (_, size) in enumerate(sorted(expected.items())):
            centred = cloud(size, size) - cloud(size, size).mean(axis=0)
            unit = centred / np.linalg.norm(centred, axis=1).max()
            np.testing.assert_allclose(
                np.sort(clouds.xyz[row, :size], 0), np.sort(unit, 0), atol=1e-6
            )


def test_the_cache_does_not_grow_without_end(tmp_path, cache):
    for seed in range(12):
        write_named(tmp_path, ["a", "b"])
        write_cloud(tmp_path / "b.npy", cloud(9 + seed))
        opened(tmp_path).read("train")
    assert sum(path.stat().st_size for path in cache.rglob("*.bin")) <= 6 * 2048 * 12


@pytest.mark.parametrize("pattern", ["*.npz", "*.bin"])
def test_a_damaged_cache_is_made_again(tmp_path, cache, pattern):
    write_named(tmp_path, "abc")
    expected = np.asarray(opened(tmp_path).read("train").xyz)
    (victim,) = cache.rglob(pattern)
    victim.write_bytes(victim.read_bytes()[:200])
    np.testing.assert_array_equal(opened(tmp_path).read("train").xyz, expected)


def test_an_interrupted_read_goes_on_where_it_stopped(tmp_path, reads):
    write_named(tmp_path, ["a", "stop", "z"])
    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path).read("train")
    assert len(opened(tmp_path).read("train")) == 3
    assert reads == ["a.npy", "stop.npy", "stop.npy", "z.npy"]


def test_a_cache_that_cannot_be_written_says_what_to_set(tmp_path, monkeypatch):
    write_named(tmp_path, "a")
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "a.npy"))
    with pytest.raises(PcsslError, match="Set PCSSL_CACHE"):
        opened(tmp_path).read("train")


def test_workers_give_the_same_clouds_without_torch_or_a_main_guard(tmp_path):
    write_named(tmp_path / "shapes", "abcdefgh")
    (tmp_path / "shapes" / "e.npy").write_text("junk")
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "script.py").write_text(
        "import joblib, multiprocessing, numpy\n"
        "from pcssl.data import DataOptions, open_data, workers\n"
        "joblib.cpu_count = lambda: 2\n"
        "workers._WORTH_STARTING_SECONDS = workers._TRIAL_SECONDS = workers._TASK_SECONDS = 0\n"
        "data = open_data('shapes', DataOptions(sampling='farthest'))\n"
        "numpy.save('out', data.read('train').xyz)\n"
        "assert multiprocessing.active_children()"
    )
    environment = os.environ | {"PCSSL_CACHE": "cache", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)
    expected = opened(tmp_path / "shapes", sampling="farthest").read("train").xyz
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
