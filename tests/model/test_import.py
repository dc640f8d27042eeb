"""The textbook networks, saved under the field's names, stand in for other projects' files."""

import pytest
import torch
from torch import nn

import pcssl
from bench import textbook_tasks as textbook
from pcssl.workflows.evaluate import evaluate_probe
from pcssl.workflows.evaluate_task import evaluate_task
from pcssl.workflows.importing import import_checkpoint
from tests.fixtures.benchmarks import real_data
from tests.ops.cases import normal, relative_error


def units(first, last, prefix=""):
    return "".join(
        f"{prefix}conv{n}.0 {prefix}conv{n}.1|{prefix}bn{n} " for n in range(first, last + 1)
    )


def convs(first, last, prefix="", stem=""):
    return "".join(f"{prefix}conv{stem}{n} {prefix}bn{stem}{n} " for n in range(first, last + 1))


def tnet(name):
    return convs(1, 3, f"{name}.") + f"{name}.fc1 {name}.bn4 {name}.fc2 {name}.bn5 {name}.fc3 "


def part_dgcnn(rest):
    names = f"conv3.0 {rest} transform".replace("|", "|transform_net.").split()
    return (
        units(1, 6) + units(1, 2, "transform_net.") + "".join(f"transform_net.{n} " for n in names)
    )


THREE_LAYER = tnet("feat.stn") + convs(1, 3, "feat.")
TWICE = tnet("feat.stn") + convs(1, 2, "feat.") + tnet("feat.fstn") + convs(3, 3, "feat.")
PART_TRUNK = part_dgcnn("conv3.1 linear1 bn3 linear2 bn4")
DENSE = "fc1 bn1 fc2 bn2 fc3"
# The network, its channels, and the field's names for its modules in their order.
NETWORKS = {
    "dgcnn": (lambda: textbook.ENCODERS["dgcnn"](), 3, units(1, 5)),
    "dgcnn classify": (
        lambda: textbook.classifier("dgcnn", 40),
        3,
        units(1, 5) + "linear1 bn6 linear2 bn7 linear3",
    ),
    "dgcnn-partseg": (textbook.PartDGCNN, 3, PART_TRUNK),
    "dgcnn-partseg partseg": (
        lambda: textbook.Segmenter("dgcnn-partseg", 50),
        3,
        PART_TRUNK + units(7, 10) + "conv11",
    ),
    "dgcnn-partseg partseg OcCo": (
        lambda: textbook.Segmenter("dgcnn-partseg", 50),
        3,
        part_dgcnn("conv3.1|bn3 linear1 bn4 linear2 bn5") + units(7, 10) + "conv11",
    ),
    "dgcnn-semseg semseg": (
        lambda: textbook.Segmenter("dgcnn-semseg", 13, in_channels=9, position_channel=6),
        9,
        units(1, 8) + "conv9",
    ),
    "pointnet classify": (
        lambda: textbook.classifier("pointnet", 7),
        3,
        convs(1, 5) + "linear1 bn6 linear2",
    ),
    "pointnet-tnet": (textbook.ENCODERS["pointnet-tnet"], 3, THREE_LAYER.replace("feat.", "")),
    "pointnet-tnet classify": (
        lambda: textbook.classifier("pointnet-tnet", 15, in_channels=6),
        6,
        THREE_LAYER + DENSE,
    ),
    "pointnet-semseg classify": (
        lambda: textbook.classifier("pointnet-semseg", 40),
        3,
        TWICE + DENSE,
    ),
    "pointnet-semseg semseg": (
        lambda: textbook.Segmenter("pointnet-semseg", 13, in_channels=9),
        9,
        TWICE + convs(1, 3) + "conv4",
    ),
    "pointnet-partseg partseg": (
        lambda: textbook.Segmenter("pointnet-partseg", 50),
        3,
        tnet("feat.stn")
        + convs(1, 4, "feat.")
        + tnet("feat.fstn")
        + convs(5, 5, "feat.")
        + convs(1, 3, stem="s")
        + "convs4",
    ),
}


@torch.no_grad()
def saved(case):
    """The network, with BatchNorms that all differ, and its state under the field's names."""
    build, _, names = NETWORKS[case]
    torch.manual_seed(0)
    network, state = build().eval(), {}
    modules = [module for module in network.modules() if hasattr(module, "weight")]
    for module, name in zip(modules, names.split(), strict=True):
        if hasattr(module, "running_mean"):
            module.bias.normal_(0, 0.1), module.running_mean.normal_(0, 0.1)
            module.weight.uniform_(1, 2), module.running_var.uniform_(0.5, 2)
        elif not module.weight.any():
            nn.init.normal_(module.weight, 0, 0.01)
        for alias in name.split("|"):
            state |= module.state_dict(prefix=f"{alias}.")
    return network, state


@pytest.fixture
def convert(tmp_path):
    def convert(content, **options):
        torch.save(content, tmp_path / "theirs.pth")
        return import_checkpoint(tmp_path / "theirs.pth", tmp_path / "ours.safetensors", **options)

    return convert


@pytest.fixture(scope="module")
def dgcnn():
    return saved("dgcnn")[1]


@pytest.mark.parametrize("case", NETWORKS)
def test_an_imported_network_computes_what_the_original_does(convert, case):
    theirs, state = saved(case)
    ours = pcssl.load(convert({f"module.{key}": value for key, value in state.items()}).path)
    encoder, task, *_ = *case.split(), "pretrain"
    assert (ours.description.encoder.name, ours.description.task) == (encoder, task)
    inputs = [normal(2, 64, NETWORKS[case][1]), *[torch.tensor([3, 15])] * (task == "partseg")]
    with torch.no_grad():
        found = ours.network(*inputs).logits if ours.network else ours.encoder(*inputs)
        assert relative_error(found, theirs(*inputs).double()) < 1e-4


@pytest.mark.parametrize(
    ("entry", "prefix", "extra", "pooling"),
    [
        (None, "", "inv_head.0", "max-mean"),
        ("model_state_dict", "module.", "module.folding1.0", "max"),
        ("model", "backbone.", "projector.0", "max-mean"),
        ("state_dict", "online_network.", "target_network.conv1.0", "max-mean"),
        ("state_dict", "online_netwrok.", "predictor.0", "max-mean"),
    ],
)
def test_each_projects_wrapping(convert, dgcnn, entry, prefix, extra, pooling):
    state = {prefix + key: value for key, value in dgcnn.items()} | {
        f"{extra}.weight": normal(4, 4)
    }
    result = convert({entry: state, "epoch": 3} if entry else state)
    found = result.to_json()
    assert (found["k"], found["pooling"], len(found["left_out"])) == (20, pooling, 1)
    assert result.model.encoder.pooled.weight.equal(dgcnn["conv5.0.weight"].flatten(1))
    flagged = convert({entry or "model": state}, k=7, pooling="max-mean", force=True)
    assert (flagged.model.encoder.k, flagged.model.encoder.out_features) == (7, 2048)


class Harmless:
    """Stands for any object that only a full unpickler could build."""


def without(state, start):
    return {key: value for key, value in state.items() if not key.startswith(start)}


BAD_FILES = {
    "neither a DGCNN's.*\n  blocks.0.weight": lambda _: {"blocks.0.weight": normal(3, 3)},
    "lacks the matrix conv3.0.weight": lambda state: without(state, "conv3.0"),
    "lacks conv2.1.weight": lambda state: without(state, ("conv2.1", "bn2")),
    r"conv2.0.weight is \(64, 90\), where \(64, 128\)": lambda state: (
        state | {"conv2.0.weight": normal(64, 90)}
    ),
    "has linear1.weight, which": lambda state: state | {"linear1.weight": normal(4, 4)},
    "5 input channels": lambda state: state | {"conv1.0.weight": normal(64, 10)},
    "conv1.1.bias in .* is NaN": lambda state: state | {"conv1.1.bias": normal(64) * torch.nan},
    "two networks": lambda state: state | {"backbone.conv1.0.weight": normal(64, 6)},
    "could run code": lambda state: {"state_dict": state, "arguments": Harmless()},
    "no weights at its top": lambda state: {"weights": state},
    "holds a list": lambda state: list(state.values()),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_file_that_cannot_fill_every_layer_is_refused(convert, dgcnn, tmp_path, cause):
    with pytest.raises(pcssl.PcsslError, match=cause):
        convert(BAD_FILES[cause](dgcnn))
    assert not (tmp_path / "ours.safetensors").exists()


def test_flags_that_contradict_the_file_and_a_taken_path_are_refused(convert):
    state = saved("dgcnn classify")[1]
    with pytest.raises(pcssl.PcsslError, match="takes 2048 features, which is max-mean"):
        convert(state, pooling="max")
    with pytest.raises(pcssl.PcsslError, match=r"2 different names, but .* 40 outputs"):
        convert(state, class_names=["a", "b"])
    assert convert(state).model.description.class_names[-1] == "xbox"
    with pytest.raises(pcssl.PcsslError, match="already exists"):
        convert(state)


def test_the_released_s3dis_network_scores_as_in_its_authors_code(tmp_path):
    model = import_checkpoint(real_data("checkpoints") / "dgcnn_s3dis_area6.t7", tmp_path, k=20)
    scores = evaluate_task("semseg", model.path, real_data("s3dis_area6")).scores
    assert (scores.accuracy.value, scores.miou.value) == pytest.approx((92.15, 75.39), abs=0.2)


@pytest.mark.slow
def test_strls_released_encoder_scores_as_in_independent_code(tmp_path):
    model = import_checkpoint(real_data("checkpoints") / "strl_dgcnn.ckpt", tmp_path, k=20)
    result = evaluate_probe(model.path, real_data("modelnet40"))
    assert result.trained.accuracy.value == pytest.approx(90.24, abs=0.25)
