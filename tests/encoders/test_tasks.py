import pytest
import torch

from bench import textbook_tasks
from pcssl import encoders
from pcssl.encoders.tasks import CLASSIFIER_HEADS, SEGMENTER_HEADS, Classifier, Segmenter
from tests.encoders.twins import assert_same_in_training_then_frozen, make_twins
from tests.ops.cases import normal

both_precisions = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-3)]
)


@pytest.fixture(autouse=True)
def masks_that_depend_on_rate_and_shape_alone(monkeypatch):
    def masked(x, p, training=True, inplace=False):
        return x * (normal(*x.shape, seed=int(p * 10)).to(x) > p) if training else x

    monkeypatch.setattr(torch.nn.functional, "dropout", masked)
    torch.manual_seed(0)


@both_precisions
@pytest.mark.parametrize("name", ["dgcnn", "pointnet", "pointnet-tnet"])
def test_classifiers_match_the_textbook(name, dtype, tolerance):
    network = Classifier(encoders.create(name), 7, CLASSIFIER_HEADS[name])
    network, twin = make_twins(network, textbook_tasks.classifier(name, 7))
    assert_same_in_training_then_frozen(network.to(dtype), twin, tolerance, (6, 22, 3))


@both_precisions
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dgcnn-partseg", {"k": 4}),
        ("dgcnn-semseg", {"k": 4, "in_channels": 9, "position_channel": 6}),
        ("pointnet-partseg", {}),
        ("pointnet-semseg", {"in_channels": 9}),
    ],
)
def test_segmenters_match_the_textbook(name, options, dtype, tolerance):
    categories = 16 if name.endswith("partseg") else 0
    network = Segmenter(encoders.create(name, **options), 7, SEGMENTER_HEADS[name], categories)
    network, twin = make_twins(network, textbook_tasks.Segmenter(name, 7, **options))
    category = torch.tensor([3, 0, 15, 3, 8, 1]) if categories else None
    shape = 6, 12, options.get("in_channels", 3)
    assert_same_in_training_then_frozen(network.to(dtype), twin, tolerance, shape, category)


def test_the_penalty_is_that_of_the_feature_transform():
    name, x = "pointnet-semseg", normal(4, 12, 3).double()
    network = Segmenter(encoders.create(name), 7, SEGMENTER_HEADS[name])
    assert not network(x).penalty.any()
    network, twin = make_twins(network, textbook_tasks.Segmenter(name, 7))
    twin(x)
    gaps = twin.encoder.matrices @ twin.encoder.matrices.mT - torch.eye(64)
    torch.testing.assert_close(network.double()(x).penalty, torch.linalg.matrix_norm(gaps) ** 2 / 2)


def test_a_part_network_needs_its_category():
    name = "dgcnn-partseg"
    with pytest.raises(ValueError, match="16 categories"):
        Segmenter(encoders.create(name), 7, SEGMENTER_HEADS[name], 16)(normal(2, 50, 3))


def test_every_encoder_has_a_classifier_head():
    assert CLASSIFIER_HEADS.keys() == set(encoders.ENCODERS.names)
