import pytest

from pcssl.errors import PcsslError
from tests.fixtures.runs import read_metrics, snapshot, tiny_run


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def assert_refused(cause, data, out, **arguments):
    before = snapshot(data.parent)
    with pytest.raises(PcsslError, match=cause):
        tiny_run(data, out, **arguments)
    assert snapshot(data.parent) == before


def test_runs_without_a_folder_get_new_ones(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {tiny_run(data, None, epochs=1).folder.resolve() for _ in range(3)}
    assert len(folders) == 3
    assert folders == set((tmp_path / "runs").iterdir())


def test_an_existing_run_needs_force(data, out):
    tiny_run(data, out)
    assert_refused(r"already holds a run.*--force", data, out)


def test_force_replaces_the_run_and_nothing_else(data, out):
    tiny_run(data, out, epochs=3)
    (out / "notes.txt").write_text("mine")
    tiny_run(data, out, epochs=1, force=True)
    assert len(read_metrics(out)) == 1
    assert (out / "notes.txt").read_text() == "mine"


def test_a_users_folder_is_written_into_only_when_forced(data, out):
    (out / "notes.txt").write_text("mine")
    assert_refused("already exists", data, out)
    assert tiny_run(data, out, force=True).model_file.is_file()
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["config.toml", "metrics.jsonl", "model.safetensors"])
def test_force_never_replaces_a_users_file(data, out, name):
    (out / name).write_text("pcssl_format = 1\nepochs = 5")
    assert_refused("not part of a pcssl run", data, out, force=True)


def test_force_keeps_the_old_run_when_the_new_one_cannot_start(data, out):
    tiny_run(data, out)
    assert_refused("fewer than the encoder's k", data, out, force=True, encoder="dgcnn", points=2)


def test_force_never_replaces_the_model_that_the_run_starts_from(data, out):
    tiny_run(data, out)
    assert_refused("that it starts from", data, out, force=True, init=out)


@pytest.mark.parametrize(("name", "cause"), [("file", "is a file"), ("file/run", "Cannot write")])
def test_a_file_in_the_way_is_kept(data, out, name, cause):
    (out / "file").write_text("mine")
    assert_refused(cause, data, out / name, force=True)
