import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from pcssl.cli import app
from tests.fixtures.runs import snapshot
from tests.fixtures.shapes import write_box, write_parts, write_table


def pcssl(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_box(tmp_path / "posts" / "$\\bad{$ [red]\x1b[2J.off", (1, 1, 12))
    (tmp_path / "posts" / "empty.ply").touch()
    return tmp_path


def test_a_small_mixed_folder_trains_and_scores_with_a_table(workspace):
    write_table(workspace / "t.csv", list(write_parts(workspace / "parts", each=5).items())[:12])
    trained = pcssl(
        "pretrain --method pointsmile --data parts --labels t.csv --up z --epochs 1 --points 24 "
        "--set encoder.widths=8,8,8,8,16"
    )
    assert "batch 15" in trained.stderr
    scored = pcssl(trained.stdout.partition("Score it with: pcssl ")[2])
    assert "Cross-validated on 12 labelled clouds" in scored.stdout
    assert "From so few clouds" in scored.stdout


def test_info_lists_what_was_skipped_and_pack_keeps_the_list():
    text = pcssl("data info posts").stdout
    assert "empty.ply is empty." in text
    assert "assumed" in text
    assert (
        json.loads(pcssl("data pack posts --out p.h5 --points 64 --up z --json").stdout)["clouds"]
        == 1
    )
    found = json.loads(pcssl("data info p.h5 --json").stdout)
    assert (found["clouds"], found["points"], found["up"], len(found["skipped"])) == (1, 64, "z", 1)


def test_names_reach_the_terminal_as_text(workspace):
    (workspace / "posts" / "\x1b[2J.ply").touch()
    for command in ("data info posts", "data pack posts --out p.h5"):
        output = pcssl(command).output
        assert "\\x1b[2J.ply is empty" in output
        assert "\x1b" not in output


def test_the_preview_shows_a_post_standing_only_with_the_right_up_axis():
    def height_over_width(up):
        path = json.loads(pcssl(f"data preview posts --up {up} --json").stdout)["file"]
        picture = imread(path)[..., :3]
        rows, columns = np.nonzero(np.ptp(picture[:, : picture.shape[1] // 5], axis=2) > 0.2)
        return path, np.ptp(rows) / np.ptp(columns)

    (first, standing), (second, lying) = map(height_over_width, "zy")
    assert (first, second) == ("preview.png", "preview-2.png")
    assert standing > 3 > 1 > lying


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("data info posts/empty.ply", "empty.ply is empty"),
        ("data info modelnet4", "Did you mean 'modelnet40'"),
        ("data info posts --up w", "--up cannot be 'w'"),
        ("data info posts --labels gone.csv", "gone.csv does not exist"),
        ("data info demo --variant area1", "no --variant"),
        ("data pack posts --out posts/empty.ply --force", "should end in .h5"),
        ("data pack posts --out p.h5 --points 99999999", "Pass a number from 1"),
        ("data pack posts --out p.h5 --features color", "has no color"),
        ("data preview posts --out p.gif", "should end in"),
        ("data download modelnet41", "Unknown benchmark"),
    ],
)
def test_a_mistake_ends_in_a_message_and_writes_nothing(workspace, command, cause):
    before = snapshot(workspace)
    result = pcssl(f"{command} --json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert snapshot(workspace) == before


def test_info_and_pack_do_not_import_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    for arguments in ("info posts", "pack posts --out p.h5 --sampling farthest"):
        command = [sys.executable, "-X", "importtime", "-m", "pcssl", "data", *arguments.split()]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert not {"torch", "sklearn"} & {
            line.rpartition("|")[2].strip() for line in result.stderr.splitlines()
        }
