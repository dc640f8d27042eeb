import json
import shlex

import pytest
import torch
from typer.testing import CliRunner

from pcssl.cli import app
from pcssl.evaluation.options import OPTIONS
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.runs import snapshot, tiny_run
from tests.fixtures.tasks import tiny_finetune, write_s3dis, write_scans, write_shapes
from tests.model.test_import import saved

SHORT = "--epochs 1 --points 24 --batch-size 4"


def pcssl(command):
    return CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("downstream")
    for name in ("blobs", "renamed"):
        write_modelnet(root / name)
    (root / "renamed" / "shape_names.txt").write_text("rod\nplate\ncube\n")
    write_shapes(root / "shapes"), write_s3dis(root / "rooms"), write_s3dis(root / "area6", [6])
    write_scans(root / "scans"), write_scans(root / "one_scan", 1)
    tiny_run(root / "blobs", root / "encoder")
    tiny_run(root / "blobs", root / "wide", settings={"encoder": {"widths": [64, 16]}})
    for task, data in {"classify": "blobs", "partseg": "shapes", "semseg": "rooms"}.items():
        tiny_finetune(task, root / data, root / task, "dgcnn", epochs=1)
    torch.save(saved("dgcnn-semseg semseg")[1], root / "theirs.t7")
    assert pcssl(f"import {root}/theirs.t7 --out {root}/imported").exit_code == 0
    return root


@pytest.fixture(autouse=True)
def workspace(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
    return prepared


@pytest.mark.parametrize("data", ["blobs", "shapes"])
@pytest.mark.parametrize("probe", OPTIONS)
def test_each_probe_reports_scores_and_what_they_were_measured_on(probe, data):
    command = f"evaluate {probe} encoder --data {data}"
    command += " --ways 2 --shots 3 --episodes 4" * (probe == "fewshot")
    found = json.loads(pcssl(f"{command} --json").stdout)
    for each in (found, found["untrained"]):
        assert min(each["accuracy"], each["class_accuracy"]) > 60
        assert each["uncertainty"]["class_accuracy"] >= 0
    protocol = found["protocol"]
    assert (protocol["name"], len(protocol["fingerprint"])) == (probe, 16)
    assert ("folds" in protocol) == (data == "shapes" and probe != "fewshot")
    assert found["versions"]["torch"].startswith(torch.__version__[:4])
    assert f"{found['accuracy']:.2f} +- " in pcssl(command).stdout


def test_the_fingerprint_follows_the_data_and_not_its_name():
    def fingerprint(arguments):
        result = pcssl(f"evaluate svm encoder --json {arguments}")
        return json.loads(result.stdout)["protocol"]["fingerprint"]

    assert fingerprint("--data blobs") == fingerprint("--data renamed")
    assert fingerprint("--data blobs") != fingerprint("--data blobs --points 31")


@pytest.mark.parametrize(
    ("task", "data", "key", "row"),
    [
        ("classify", "blobs", "class_accuracy", "plate"),
        ("partseg", "shapes", "class_miou", "instance mIoU"),
        ("semseg", "rooms", "miou", "ceiling"),
    ],
)
def test_finetune_and_evaluate_agree(tmp_path, task, data, key, row):
    trained = pcssl(
        f"finetune {task} --data {data} --init {task} {SHORT} --out {tmp_path}/r --json"
    )
    found = json.loads(trained.stdout)
    assert found["init"]["new"] == []
    assert f"filled {len(found['init']['filled'])} of" in trained.stderr
    text = pcssl(f"evaluate {task} {tmp_path}/r --data {data}").stdout
    assert f"{found[key]:.2f}" in text
    assert f"\n{row} " in text


def test_import_says_what_it_assumed(tmp_path):
    text = pcssl(f"import theirs.t7 --out {tmp_path}/new/m.safetensors --variant area6").stdout
    assert all(part in text for part in ("k = 20", "max pooling", "those of S3DIS"))
    scored = pcssl(f"evaluate semseg {tmp_path}/new/m.safetensors --data rooms")
    assert "6 clouds (test, area6)" in scored.stdout


BAD_COMMANDS = {
    "finetune partseg": "No point of demo",
    "finetune semseg --data blobs": "holds whole shapes",
    "finetune classify --data scans": "have no labels",
    "finetune semseg --data scans": "no field 'label' for --point-labels",
    "finetune semseg --data one_scan --point-labels kind": "too few scans",
    "finetune semseg --data scans --point-labels kind --class-names a,b,c": "label 6, outside",
    "finetune semseg --data scans --point-labels kind --ignore 0 --ignore 2": "all alike",
    "finetune semseg --data rooms --hold-out office_2": "matches 5 of",
    "finetune semseg --data area6 --hold-out ofice_2": "matches none of",
    "finetune semseg --data area6 --six-fold": "has no area1",
    "finetune semseg --data rooms --six-fold --points 3": "--points 3 is fewer",
    "finetune semseg --data rooms --block-size 2": "already cut",
    "finetune semseg --data rooms --init imported --set views.rotation=up": "with z up",
    "finetune partseg --data shapes --init wide --freeze": "--freeze would leave",
    "finetune classify --data blobs --init encoder --encoder dgcnn": "is a pointnet",
    "finetune classify --data blobs --init semseg": "takes blocks of scans",
    "finetune classify --data blobs --batch-size 31": "fewer than one batch of 31",
    "finetune classify --data blobs --ignore 0": "ignore is for partseg and semseg",
    "finetune classify --data blobs --keep test": "keep = 'test'",
    "finetune classify --data blobs --out classify": "already holds a run",
    "finetune classify --init classify --out classify --force": "the model that it starts from",
    "finetune classify --recipe encoder/config.toml": "are for pretrain, not classify",
    "evaluate classify encoder --data blobs": "without a head",
    "evaluate partseg classify --data shapes": "for classify, not partseg",
    "evaluate classify classify --data renamed": "label cube, outside the model's 3 classes",
    "evaluate classify classify --data blobs --features normals": "takes xyz, but",
    "evaluate classify classify classify --data blobs": "one model, not 2",
    "evaluate partseg partseg --data blobs": "No point of blobs",
    "evaluate semseg semseg --data scans --point-labels kind": "has no color",
    "evaluate semseg imported --data rooms": "which area it was trained without",
    "evaluate semseg imported --data rooms --variant area1 --split validation": "may have been",
    "evaluate semseg semseg --data scans --block-size 0": "a length above 0",
    "evaluate semseg semseg --data scans --up none": "upright blocks",
    "evaluate svm semseg --data blobs": "takes blocks of scans",
    "evaluate knn encoder --data shapes --folds 11": "plate has 10, rod has 10",
    "evaluate fewshot encoder --data blobs": "needs 5 classes",
    "evaluate fewshot encoder --ways 1": "ways = 1",
    "import absent.pth --out new": "does not exist",
    "import blobs/shape_names.txt --out new": "is no PyTorch file",
    "import theirs.t7 --out theirs.t7 --force": "the checkpoint itself",
    "import theirs.t7 --out new --k 0": "cannot be 0",
}


@pytest.mark.parametrize("command", BAD_COMMANDS)
def test_bad_input_ends_in_one_message_and_writes_nothing(workspace, command):
    before = snapshot(workspace)
    result = pcssl(f"{command} --json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert BAD_COMMANDS[command] in result.stderr
    assert snapshot(workspace) == before
