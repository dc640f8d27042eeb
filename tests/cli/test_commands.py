import json
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from pcssl.cli import app
from tests.fixtures.benchmarks import blobs, write_modelnet, write_shard
from tests.fixtures.runs import snapshot

PRETRAIN = (
    "pretrain --method pointmoment --epochs 1 --points 24 --batch-size 10 "
    "--set encoder.widths=8,8,8,8,16 --set method.hidden_width=16"
)


def pcssl(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_modelnet(tmp_path / "blobs")
    return tmp_path


def test_pretrain_prints_a_command_that_scores_the_run():
    trained = pcssl(f"{PRETRAIN} --data blobs --out '[bold]my run[/red]'")
    assert trained.exit_code == 0
    assert "[bold]my run[/red]" in trained.stderr
    assert "demo" not in trained.stderr
    scored = pcssl(trained.stdout.partition("Score it with: pcssl ")[2])
    assert scored.exit_code == 0
    assert [row.split()[0] for row in scored.stdout.splitlines()[-3:]] == [
        "pre-trained",
        "untrained",
        "gain",
    ]


def test_json_is_all_that_stdout_holds():
    trained = pcssl(f"{PRETRAIN} --data blobs --json")
    run = json.loads(trained.stdout)
    assert "clouds/s" in trained.stderr
    assert (run["method"], run["clouds"], run["step"]) == ("pointmoment", 30, 3)
    scores = json.loads(pcssl(f"evaluate svm {run['model']} --data blobs --json").stdout)
    for each in (scores, scores["untrained"]):
        assert 50 < each["accuracy"] <= 100
        assert 50 < each["class_accuracy"] <= 100
        assert each["uncertainty"]["accuracy"] >= 0


def test_demo_is_the_default_and_says_so():
    result = pcssl(f"{PRETRAIN} --batch-size 256")
    assert result.exit_code == 0
    assert "demo data. To train on your own, pass --data" in result.stderr


def test_flags_beat_set_and_land_in_the_config(workspace):
    flags = "--seed 4 --device cpu --precision bfloat16 --encoder pointnet --set epochs=9"
    assert pcssl(f"{PRETRAIN} --data blobs --out run {flags}").exit_code == 0
    config = tomllib.loads((workspace / "run" / "config.toml").read_text())
    assert (config["epochs"], config["points"], config["batch_size"]) == (1, 24, 10)
    assert (config["seed"], config["device"], config["precision"]) == (4, "cpu", "bfloat16")
    assert (config["encoder"]["name"], config["data"]) == ("pointnet", str(workspace / "blobs"))
    assert pcssl("pretrain --recipe run/config.toml --out run --force").exit_code == 0
    assert pcssl("pretrain --recipe run/config.toml --out next --init run").exit_code == 0


BAD_COMMANDS = {
    f"{PRETRAIN} --data absent": "does not exist",
    f"{PRETRAIN} --data damaged": "is damaged",
    f"{PRETRAIN} --data nan": "NaN or infinite coordinates",
    f"{PRETRAIN} --data sparse": "have 8 points, fewer than the encoder's k = 20",
    f"{PRETRAIN} --data blobs --points 19": "--points 19 is fewer",
    f"{PRETRAIN} --data blobs --batch-size 31": "30 clouds, fewer than one batch of 31",
    f"{PRETRAIN} --data blobs --set encoder.in_channels=6": "takes 6 channels",
    f"{PRETRAIN} --data blobs --device cuda:99": "no device 'cuda:99'",
    f"{PRETRAIN} --out blobs": "already exists",
    f"{PRETRAIN} --set epocs=1": "Did you mean 'epochs'?",
    f"{PRETRAIN} --recipe '[/b]'": "The recipe '[/b]' is neither",
    f"{PRETRAIN} --init blobs": "holds no model.safetensors",
    "pretrain": "--method pointsmile or pointmoment",
    "evaluate svm absent": "does not exist",
    "evaluate svm blobs/shape_names.txt": "is not a pcssl model",
}


@pytest.mark.parametrize("command", BAD_COMMANDS, ids=BAD_COMMANDS.values())
def test_bad_input_ends_in_one_message_and_writes_nothing(workspace, command):
    write_modelnet(workspace / "sparse", points=8)
    for name in ("damaged", "nan"):
        (workspace / name).mkdir()
    (workspace / "damaged" / "ply_data_train0.h5").write_text("junk")
    write_shard(workspace / "nan" / "ply_data_train0.h5", data=blobs(12, 32)[0] * np.nan)
    before = snapshot(workspace)
    result = pcssl(f"{command} --json")
    assert (result.exit_code, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert BAD_COMMANDS[command] in message
    assert snapshot(workspace) == before


def test_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert pcssl("--version").stdout == f"pcssl {project['version']}\n"


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("pretrain --help", {"torch", "numpy", "pcssl.schema", "rich"}),
        ("pretrain --method pointsmile --set epocs=1", {"torch", "sklearn"}),
    ],
)
def test_help_and_mistakes_in_settings_do_not_wait_for_heavy_imports(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "pcssl", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "epochs" in result.stdout + result.stderr
    assert "typer" in imported
    assert not imported & unwanted
