import json

import pytest
import safetensors.torch
import torch
from safetensors import safe_open

import pcssl
from pcssl.errors import PcsslError
from pcssl.files import replacing
from pcssl.model.placement import choose_device
from tests.fixtures.benchmarks import CLASSES
from tests.fixtures.runs import same_weights


def header(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["pcssl"])


def test_folder_and_file_load_the_trained_weights(run):
    for source in (run.folder, str(run.model_file)):
        model = pcssl.load(source)
        assert same_weights(model.encoder, run.model.encoder)
        assert not model.encoder.training


def test_file_describes_itself_and_holds_no_path(run):
    description = header(run.model_file)
    assert description["format_version"] == 1
    assert description["encoder"] == {"name": "dgcnn", **run.model.encoder.options}
    assert description["preprocessing"] == {
        "frame": "upright",
        "points": 32,
        "sampling": "random",
        "up": "y",
        "scale": "unit",
        "unit_radius": None,
        "features": [],
        "intensity_range": None,
    }
    assert description["class_names"] == list(CLASSES)
    assert description["origin"]["data"] == "blobs"
    assert str(run.folder.parent) not in json.dumps(description)


def test_loaded_encoder_is_differentiable_in_weights_and_input(run):
    encoder = pcssl.load(run.folder).encoder
    clouds = torch.randn(2, 16, 3, requires_grad=True)
    encoder(clouds).sum().backward()
    assert all(leaf.grad.abs().sum() > 0 for leaf in (clouds, *encoder.parameters()))


FILE_FAULTS = {
    "format 2.*Upgrade": lambda tensors, fields: fields.update(format_version=2),
    "description is not valid": lambda tensors, fields: fields.pop("encoder"),
    "do not match": lambda tensors, fields: tensors.pop(min(tensors)),
    "cannot be 'many'": lambda tensors, fields: fields["encoder"].update(k="many"),
    "NaN": lambda tensors, fields: max(tensors.values(), key=torch.numel).fill_(torch.nan),
}


@pytest.mark.parametrize("cause", FILE_FAULTS)
def test_an_inconsistent_file_is_refused(run, tmp_path, cause):
    tensors = safetensors.torch.load(run.model_file.read_bytes())
    fields = header(run.model_file)
    FILE_FAULTS[cause](tensors, fields)
    safetensors.torch.save_file(tensors, tmp_path / "bad", {"pcssl": json.dumps(fields)})
    with pytest.raises(PcsslError, match=cause):
        pcssl.load(tmp_path / "bad")


@pytest.mark.parametrize("kept_bytes", [0, 20, -1])
def test_a_cut_file_is_refused(run, tmp_path, kept_bytes):
    (tmp_path / "cut").write_bytes(run.model_file.read_bytes()[:kept_bytes])
    with pytest.raises(PcsslError, match="damaged"):
        pcssl.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), (".", "holds no model"), ("foreign", "no pcssl description")],
)
def test_a_path_that_is_no_model_is_refused(tmp_path, name, cause):
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(PcsslError, match=cause):
        pcssl.load(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    target = tmp_path / "model"
    target.write_text("old")

    def write_half():
        with replacing(target) as scratch:
            scratch.write_text("ne")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "cause"), [("gpu", "Unknown device"), ("cuda:99", "no device")])
def test_a_device_that_does_not_exist_is_refused(name, cause):
    with pytest.raises(PcsslError, match=cause):
        choose_device(name)
