import pytest
import torch

import pcssl
from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError
from pcssl.methods import METHODS
from pcssl.recipes import recipe_names
from tests.fixtures.benchmarks import blobs, write_shard
from tests.fixtures.runs import narrow, read_metrics, same_weights, tiny_run

TERMS = {
    "pointsmile": {"feature", "class", "regularizer"},
    "pointmoment": {"invariance", "moment_2", "moment_3"},
    "combined": {"feature", "class", "regularizer", "invariance", "moment_2", "moment_3"},
    "simclr": {"contrast"},
    "barlowtwins": {"invariance", "redundancy"},
    "byol": {"regression"},
}
# The papers' methods on every encoder, and the others on the two that they are compared on.
PAIRS = [
    (method, encoder)
    for method in METHODS.names
    for encoder in (ENCODERS.names if method.startswith("point") else ["dgcnn", "pointnet"])
]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("method", "encoder"), PAIRS)
def test_every_method_and_encoder_learns(data, tmp_path, method, encoder, precision):
    fixed = {"curriculum.mode": "easy", "optimizer.lr": 0.01}
    run = tiny_run(data, tmp_path / "run", method, encoder, fixed, epochs=12, precision=precision)
    records = read_metrics(run.folder)
    assert sum(r["loss"] for r in records[-4:]) < sum(r["loss"] for r in records[:4])
    assert TERMS[method] | {"hard_share", "effective_rank", "probe_accuracy"} < records[-1].keys()
    files = sorted(path.name for path in run.folder.iterdir())
    assert files == ["config.toml", "metrics.jsonl", "model.safetensors", "resume"]


@pytest.mark.parametrize("encoder", ENCODERS.names)
@pytest.mark.parametrize("recipe", [name for name in recipe_names() if "paper" in name])
def test_every_published_recipe_runs(data, tmp_path, recipe, encoder):
    run = tiny_run(data, tmp_path / "run", None, encoder, recipe=recipe)
    assert recipe.startswith(pcssl.load(run.folder).description.method.name)


@pytest.mark.parametrize("method", METHODS.names)
def test_config_repeats_a_run_bit_for_bit_and_the_seed_changes_it(data, tmp_path, method):
    first = tiny_run(data, tmp_path / "first", method, "dgcnn")
    torch.manual_seed(123)
    state = torch.get_rng_state()
    config = first.folder / "config.toml"
    again = pcssl.pretrain(recipe=config, out=tmp_path / "again", progress=False)
    other = pcssl.pretrain(recipe=config, out=tmp_path / "other", seed=2**63 - 1, progress=False)
    assert again.model_file.read_bytes() == first.model_file.read_bytes()
    assert not same_weights(other.model.encoder, first.model.encoder)
    assert torch.get_rng_state().equal(state)


def test_probing_and_logging_do_not_change_the_weights(data, tmp_path):
    watched = tiny_run(data, tmp_path / "a", settings={"probe.every": 1, "log_every": 1})
    plain = tiny_run(data, tmp_path / "b", settings={"probe.enabled": False})
    assert same_weights(watched.model.encoder, plain.model.encoder)
    assert "probe_accuracy" not in plain.metrics


def test_hard_share_follows_equations_1_and_2(data, tmp_path):
    run = tiny_run(data, tmp_path / "run", epochs=10, batch_size=30)
    expected = [min(0.1 * 1.5**stage, 1) for stage in range(10)]
    shares = [record["hard_share"] for record in read_metrics(run.folder)]
    assert shares == pytest.approx(expected, abs=0.51 / 30)


def test_hard_samples_reach_the_views(data, tmp_path):
    easy, hard = (
        tiny_run(data, tmp_path / mode, settings={"curriculum.mode": mode})
        for mode in ("easy", "hard")
    )
    assert not same_weights(easy.model.encoder, hard.model.encoder)


def test_test_split_and_labels_play_no_part_in_training(data, tmp_path):
    labelled = tiny_run(data, tmp_path / "a")
    (data / "ply_data_test0.h5").write_bytes(b"junk")
    (data / "train_files.txt").write_text("ply_data_train0.h5")
    write_shard(data / "ply_data_train0.h5", data=blobs(30, 32)[0])
    assert same_weights(tiny_run(data, tmp_path / "b").model.encoder, labelled.model.encoder)


def go_on(start, data, out, method=None, **settings):
    still = {"optimizer": {"name": "sgd", "lr": 1e-12}, "epochs": 1, "batch_size": 10, "points": 16}
    return pcssl.pretrain(
        method, init=start.folder, data=data, out=out, seed=5, settings=still | settings
    )


def test_init_goes_on_from_the_encoder_and_the_heads(data, tmp_path):
    start = tiny_run(data, tmp_path / "start", encoder="dgcnn")
    run = go_on(start, data, tmp_path / "next", **{"encoder.k": 6})
    torch.testing.assert_close(*(list(r.model.encoder.parameters()) for r in (run, start)))
    torch.testing.assert_close(*(r.model.method_state["projector.1.weight"] for r in (run, start)))
    assert run.model.encoder.min_points == 6
    assert run.model.description.origin.initialized_from == start.model.description.origin


def test_init_keeps_the_encoder_under_another_method(data, tmp_path):
    start = tiny_run(data, tmp_path / "start")
    run = go_on(start, data, tmp_path / "next", "pointmoment")
    torch.testing.assert_close(*(list(r.model.encoder.parameters()) for r in (run, start)))
    assert "invariance" in run.metrics


def test_init_refuses_another_architecture(data, tmp_path):
    start = tiny_run(data, tmp_path / "start")
    with pytest.raises(PcsslError, match=r"is a pointnet of widths.*ask for a dgcnn"):
        go_on(start, data, tmp_path / "next", encoder={"name": "dgcnn", **narrow("dgcnn")})
    assert not (tmp_path / "next").exists()


def test_a_run_that_diverges_leaves_no_model(data, tmp_path):
    with pytest.raises(PcsslError, match="NaN or infinite"):
        tiny_run(data, tmp_path / "run", settings={"optimizer": {"name": "sgd", "lr": 1e30}})
    assert not (tmp_path / "run" / "model.safetensors").exists()
