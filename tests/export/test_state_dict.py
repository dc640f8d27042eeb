"""The .pth file, against network code that is written as the field writes it."""

import pytest
import torch
from torch import nn

import pcssl
from pcssl.workflows.export import export_model
from pcssl.workflows.importing import import_checkpoint
from tests.export.models import random_model
from tests.fixtures.benchmarks import real_data
from tests.fixtures.runs import same_weights
from tests.model.test_import import NETWORKS, saved
from tests.ops.cases import normal, relative_error


class FieldDGCNN(nn.Module):
    """Channels first, and each BatchNorm both an attribute and a part of its unit."""

    def __init__(self, k, classes=0):
        super().__init__()
        self.k, self.classes = k, classes
        for n, sizes in enumerate([(6, 64), (128, 64), (128, 128), (256, 256), (512, 1024)], 1):
            conv, norm = (nn.Conv2d, nn.BatchNorm2d) if n < 5 else (nn.Conv1d, nn.BatchNorm1d)
            self.add_module(f"bn{n}", norm(sizes[1]))
            unit = conv(*sizes, 1, bias=False), getattr(self, f"bn{n}"), nn.LeakyReLU(0.2)
            self.add_module(f"conv{n}", nn.Sequential(*unit))
        if classes:
            self.linear1, self.bn6 = nn.Linear(2048, 512, bias=False), nn.BatchNorm1d(512)
            self.linear2, self.bn7 = nn.Linear(512, 256), nn.BatchNorm1d(256)
            self.linear3 = nn.Linear(256, classes)

    def forward(self, x):
        outputs = []
        for unit in (self.conv1, self.conv2, self.conv3, self.conv4):
            nearest = torch.cdist(x.mT, x.mT).topk(self.k, largest=False).indices
            others = torch.stack([cloud[:, rows] for cloud, rows in zip(x, nearest, strict=True)])
            own = x[..., None].expand_as(others)
            x = unit(torch.cat([others - own, own], dim=1)).amax(3)
            outputs.append(x)
        x = self.conv5(torch.cat(outputs, dim=1))
        x = torch.cat([x.amax(2), x.mean(2)], dim=1)
        if self.classes:
            x = nn.functional.leaky_relu(self.bn6(self.linear1(x)), 0.2)
            x = self.linear3(nn.functional.leaky_relu(self.bn7(self.linear2(x)), 0.2))
        return x


@pytest.mark.parametrize("encoder_only", [False, True])
@torch.no_grad()
def test_it_loads_strictly_into_a_textbook_dgcnn(tmp_path, encoder_only):
    model = random_model("dgcnn", "classify", widths=[64, 64, 128, 256, 1024], k=7)
    path = export_model(model, tmp_path / "dgcnn.pth", encoder_only=encoder_only).path
    theirs = FieldDGCNN(7, 0 if encoder_only else 5).eval()
    theirs.load_state_dict(torch.load(path, weights_only=True), strict=True)
    x = normal(2, 40, 3)
    ours = model.encoder(x) if encoder_only else model.network(x).logits
    assert relative_error(ours, theirs.double()(x.mT.double())) < 1e-4


@pytest.mark.parametrize("case", [case for case in NETWORKS if "OcCo" not in case])
def test_an_imported_network_comes_back_with_its_keys_and_values(tmp_path, case):
    state = saved(case)[1]
    torch.save(state, tmp_path / "theirs.pth")
    model = import_checkpoint(tmp_path / "theirs.pth", tmp_path).model
    small = model.description.preprocessing.model_copy(update={"points": 48})
    object.__setattr__(model.description, "preprocessing", small)
    back = torch.load(export_model(model, tmp_path / "back.pth").path, weights_only=True)
    assert back.keys() == state.keys()
    assert all(back[key].flatten().equal(state[key].flatten()) for key in state)


def test_the_released_s3dis_network_comes_back_as_its_authors_saved_it(tmp_path):
    released = real_data("checkpoints") / "dgcnn_s3dis_area6.t7"
    path = export_model(import_checkpoint(released, tmp_path).path, tmp_path / "back.pth").path
    theirs = torch.load(released, map_location="cpu", weights_only=True)
    back = {f"module.{key}": value for key, value in torch.load(path, weights_only=True).items()}
    assert back.keys() == theirs.keys()
    assert all(back[key].equal(theirs[key]) for key in theirs)


@pytest.mark.parametrize(
    ("encoder", "task", "options", "cause"),
    [
        ("dgcnn", "pretrain", {"widths": [8, 8, 8]}, "has 3 widths"),
        ("dgcnn-semseg", "classify", {}, "this model's head.*--encoder-only"),
    ],
)
def test_a_network_that_the_field_lacks_is_refused(tmp_path, encoder, task, options, cause):
    with pytest.raises(pcssl.PcsslError, match=cause):
        export_model(random_model(encoder, task, **options), tmp_path / "no.pth")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("encoder", "task"),
    [
        ("dgcnn", "classify"),
        ("dgcnn-partseg", "partseg"),
        ("dgcnn-semseg", "semseg"),
        ("pointnet-partseg", "partseg"),
    ],
)
def test_it_is_imported_as_the_model_that_it_came_from(tmp_path, encoder, task):
    model = random_model(encoder, task)
    back = import_checkpoint(export_model(model, tmp_path / "own.pth").path, tmp_path).model
    found, expected = (m.description.model_dump_json(exclude={"origin"}) for m in (back, model))
    assert found == expected
    assert same_weights(back.network, model.network)


def test_an_option_against_it_or_a_newer_export_is_refused(tmp_path):
    path = export_model(random_model("dgcnn"), tmp_path / "own.pth").path
    with pytest.raises(pcssl.PcsslError, match="Leave out --k"):
        import_checkpoint(path, tmp_path, k=20)
    state = torch.load(path, weights_only=True)
    state._metadata["pcssl"] = '{"format_version": 2}'
    torch.save(state, path)
    with pytest.raises(pcssl.PcsslError, match="export format 2"):
        import_checkpoint(path, tmp_path)
