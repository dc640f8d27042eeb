import pytest
import torch

from bench import textbook_tasks
from pcssl import encoders, ops
from pcssl.errors import PcsslError
from tests.encoders.twins import assert_same_in_training_then_frozen, make_twins, results
from tests.fixtures.runs import narrow
from tests.ops.cases import assert_near, normal

NETWORKS = [
    *(
        (name, {"k": 4} if name.endswith("seg") and "dgcnn" in name else {})
        for name in encoders.ENCODERS.names
    ),
    ("dgcnn", {"k": 5, "widths": [10, 21, 33], "in_channels": 6, "pooling": "max"}),
    ("pointnet", {"widths": [7, 19], "in_channels": 2}),
    ("pointnet-tnet", {"widths": [9, 12, 30], "in_channels": 5}),
]
every_encoder = pytest.mark.parametrize("name", encoders.ENCODERS.names)


def with_textbook_twin(name, options):
    torch.manual_seed(0)
    return make_twins(encoders.create(name, **options), textbook_tasks.ENCODERS[name](**options))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 5e-4)])
@pytest.mark.parametrize(("name", "options"), NETWORKS)
def test_matches_the_textbook_in_training_then_frozen(name, options, dtype, tolerance):
    encoder, twin = with_textbook_twin(name, options)
    shape = 6, 24, encoder.in_channels
    assert_same_in_training_then_frozen(encoder.to(dtype), twin, tolerance, shape)
    assert encoder(normal(*shape)).shape == (6, encoder.out_features)


@pytest.mark.parametrize(
    ("name", "features", "parameters"),
    [("dgcnn", 2048, 617_856), ("pointnet", 1024, 150_336), ("pointnet-tnet", 1024, 946_185)],
)
def test_has_the_published_size(name, features, parameters):
    encoder = encoders.create(name)
    assert encoder.out_features == features
    assert sum(parameter.numel() for parameter in encoder.parameters()) == parameters


@every_encoder
def test_frozen_features_depend_on_neither_point_order_nor_batch(name):
    encoder, x = encoders.create(name).eval(), normal(3, 50, 3)
    with torch.inference_mode():
        assert_near(encoder(x[1:2].flip(1)), encoder(x)[1:2], 1e-5)


@every_encoder
def test_options_rebuild_the_encoder(name):
    encoder = encoders.create(name, **narrow(name), in_channels=4)
    rebuilt = encoders.create(name, **encoder.options)
    rebuilt.load_state_dict(encoder.state_dict())
    x = normal(2, 30, 4)
    assert torch.equal(rebuilt(x), encoder(x))


@every_encoder
def test_compiles_as_one_graph(name):
    encoder, x = encoders.create(name, **narrow(name)), normal(4, 30, 3)
    torch.compiler.reset()
    compiled = torch.compile(encoder, fullgraph=True, backend="aot_eager")
    for found, expected in zip(results(compiled, x)[:3], results(encoder, x)[:3], strict=True):
        assert_near(found, expected, 1e-4)


def test_no_momentum_averages_all_batches():
    encoder, twin = with_textbook_twin("pointnet", {"widths": [4, 6]})
    for module in (*encoder.modules(), *twin.modules()):
        module.momentum = None
    for seed in range(3):
        x = normal(2, 10, 3, seed=seed) + seed
        encoder(x), twin(x.double())
    for found, expected in zip(encoder.buffers(), twin.buffers(), strict=True):
        assert_near(found, expected.double(), 1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dgcn", {}, "Did you mean 'dgcnn'"),
        ("dgcnn", {"width": [4, 4]}, "Did you mean 'widths'"),
        ("pointnet", {"k": 3}, "no option 'k'"),
        ("dgcnn", {"k": 0}, "'k' of the encoder 'dgcnn' cannot be 0"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(PcsslError, match=message):
        encoders.create(name, **options)


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 3, 30), r"shape \(B, N, 3\)"), ((2, 19, 3), "at least 20 points")]
)
def test_bad_clouds_are_named(shape, message):
    with pytest.raises(ValueError, match=message):
        encoders.create("dgcnn")(torch.zeros(shape))


@every_encoder
def test_half_weights_and_a_float64_default_work(name):
    encoder, x = encoders.create(name, **narrow(name)).bfloat16().eval(), normal(2, 30, 3)
    torch.set_default_dtype(torch.float64)
    try:
        found = encoder(x)
        with ops.use_backend("reference"):
            assert_near(found, encoder(x), 2e-2)
    finally:
        torch.set_default_dtype(torch.float32)
