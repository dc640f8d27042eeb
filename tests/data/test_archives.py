import io
import os
import shutil
import tarfile
import zipfile

import pytest

from pcssl import PcsslError
from pcssl.data import archives
from tests.fixtures.shapes import opened

POINTS = b"1 2 3\n4 5 6\n"


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_archive_is_unpacked_once_and_again_when_it_changes(tmp_path, cache):
    path = write_archive(tmp_path / "a.zip", {"parts\\a.xyz": POINTS})
    stamp = (archives.unpack(path) / "parts" / "a.xyz").stat().st_mtime_ns
    assert (archives.unpack(path) / "parts" / "a.xyz").stat().st_mtime_ns == stamp
    write_archive(path, {"b.xyz": POINTS, "c.xyz": POINTS})
    assert list(opened(path).read("train").names) == ["b.xyz", "c.xyz"]
    assert len(list(cache.rglob("*.xyz"))) == 2


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize(
    "name", ["../out.xyz", "a/../../out.xyz", "{}/out.xyz", "..\\out.xyz", "C:/out.xyz"]
)
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, suffix, name):
    path = write_archive(tmp_path / f"a{suffix}", {"a.xyz": POINTS, name.format(tmp_path): POINTS})
    with pytest.raises(PcsslError, match="leaves its folder"):
        opened(path)
    assert not list(tmp_path.rglob("*.xyz"))


def test_a_link_is_refused(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.xyz").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(PcsslError, match="is a link"):
        opened(shutil.make_archive(tmp_path / "a", "tar", tmp_path / "in"))


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_that_grows_past_the_limit_is_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(archives, "GROWTH_FLOOR", 1 << 20)
    with pytest.raises(PcsslError, match="the limit for an archive"):
        opened(write_archive(tmp_path / f"a{suffix}", {"a.xyz": bytes(4 << 20)}))
    assert not list(tmp_path.rglob("*.xyz"))


@pytest.mark.parametrize(
    ("suffix", "kept"), [(".zip", -9), (".tgz", -9), (".tar", 1024), (".tar", 1030)]
)
def test_a_cut_archive_is_never_used_in_part(tmp_path, suffix, kept):
    path = write_archive(tmp_path / f"a{suffix}", {"a.xyz": POINTS, "b.xyz": POINTS})
    os.truncate(path, kept % path.stat().st_size)
    with pytest.raises(PcsslError, match="cannot be unpacked"):
        opened(path)
    assert not list(tmp_path.rglob("*.xyz"))
