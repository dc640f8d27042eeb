"""Extra data, coarse epochs, weight averaging and calibration in a pre-training run."""

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from pcssl.errors import PcsslError
from pcssl.methods.base import Method
from pcssl.methods.byol import BYOL
from pcssl.training import loop
from pcssl.training.step import Step
from pcssl.workflows.training_data import open_for_training
from tests.fixtures.benchmarks import blobs, write_modelnet
from tests.fixtures.runs import read_metrics, tiny_run
from tests.fixtures.tasks import write_shapes


def test_extra_data_follows_without_its_labels_or_its_test_split(data, tmp_path):
    more = write_modelnet(tmp_path / "more", train=(7,), points=24)["train"][0]
    (tmp_path / "more" / "ply_data_test0.h5").write_bytes(b"junk")
    given = {"method": "simclr", "data": data, "extra_data": tmp_path / "more"}
    clouds, (xyz, labels) = open_for_training(None, given, False)[1].read("train"), blobs(30, 32)
    np.testing.assert_array_equal(np.asarray(clouds.xyz), np.concatenate([xyz[:, :24], more]))
    assert clouds.labels.tolist() == [*labels, *[-1] * 7]


def test_a_run_on_a_benchmark_and_a_folder_names_both_and_no_path(data, tmp_path):
    extra = {"extra_data": [write_shapes(tmp_path / "private" / "shapes")]}
    run = tiny_run(data, tmp_path / "run", settings=extra)
    origin = run.model.description.origin
    assert (origin.data, origin.clouds) == (f"{data.name} + shapes", 50)
    assert b"private" not in run.model_file.read_bytes()


@pytest.mark.parametrize(
    ("share", "points", "by_epoch"),
    [
        (0.5, 7, [7, 7, 16, 16]),
        (0.99, 7, [7, 7, 7, 16]),
        (0.1, 7, [16] * 4),
        (0.5, 17, [16] * 4),
    ],
)
def test_the_first_epochs_have_coarse_views_and_the_last_never(
    data, tmp_path, monkeypatch, share, points, by_epoch
):
    seen, forward = [], Method.forward

    def watched(method, encoder, views, step):
        seen.append(views[0].shape[1])
        return forward(method, encoder, views, step)

    monkeypatch.setattr(Method, "forward", watched)
    coarse = {"share": share, "points": points}
    tiny_run(data, tmp_path / "run", settings={"epochs": 4, "coarse": coarse})
    rehearsal = [16] * (by_epoch[0] < 16)
    assert seen == rehearsal + np.repeat(by_epoch, 3).tolist()


@pytest.mark.parametrize("method", ["pointsmile", "pointmoment", "byol"])
def test_the_rehearsal_at_full_size_leaves_no_trace(data, tmp_path, monkeypatch, method):
    settings = {"coarse": {"share": 0.5, "points": 8}, "calibrate": False}
    rehearsed = tiny_run(data, tmp_path / "rehearsed", method, settings=settings)
    monkeypatch.setattr(loop._Loop, "_rehearse_at_full_size", lambda _: None)
    plain = tiny_run(data, tmp_path / "plain", method, settings=settings)
    assert rehearsed.model_file.read_bytes() == plain.model_file.read_bytes()
    assert read_metrics(rehearsed.folder)[0]["loss"] == read_metrics(plain.folder)[0]["loss"]


def test_coarse_views_need_the_encoders_neighbours(data, tmp_path):
    with pytest.raises(PcsslError, match=r"coarse.points = 3 .* --set coarse.points=4"):
        tiny_run(data, tmp_path / "run", "simclr", "dgcnn", {"coarse": {"share": 0.5, "points": 3}})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("share", "steps"), [(0.5, 3), (1, 6), (0.01, 1)])
def test_the_model_has_the_mean_weights_of_the_last_steps(
    data, tmp_path, monkeypatch, share, steps
):
    seen, run_step = [], Step.run

    def watched(step):
        run_step(step)
        seen.append(parameters_to_vector(step.task.encoder.parameters()).detach())

    monkeypatch.setattr(Step, "run", watched)
    encoder = tiny_run(data, tmp_path / "run", settings={"average_last": share}).model.encoder
    found = parameters_to_vector(encoder.parameters())
    torch.testing.assert_close(found, torch.stack(seen[-steps:]).mean(0))


@pytest.mark.parametrize("settings", [{"average_last": 0.5}, {"calibrate": True}])
def test_batch_norm_is_measured_with_the_final_weights(data, tmp_path, settings):
    first = tiny_run(data, tmp_path / "run", settings=settings).model.encoder.layers[0]
    outputs = torch.from_numpy(blobs(30, 32)[0]).flatten(0, 1) @ first.weight.T
    torch.testing.assert_close(first.norm.running_mean, outputs.mean(0))
    torch.testing.assert_close(first.norm.running_var, outputs.var(0))


def test_a_run_of_few_steps_keeps_nothing_of_batch_norm_s_first_variance(data, tmp_path):
    first = tiny_run(data, tmp_path / "run").model.encoder.layers[0]
    outputs = torch.from_numpy(blobs(30, 32)[0]).flatten(0, 1) @ first.weight.T
    assert first.norm.running_var.mean() == pytest.approx(outputs.var(0).mean().item(), rel=0.9)


def test_a_method_is_told_how_far_the_run_is(data, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(BYOL, "after_step", lambda self, *_: seen.append(self.progress.item()))
    tiny_run(data, tmp_path / "run", "byol")
    assert seen == pytest.approx([step / 6 for step in range(6)])


def test_byols_target_starts_from_the_model_to_go_on_from(data, tmp_path):
    start = tiny_run(data, tmp_path / "start")
    run = tiny_run(data, tmp_path / "next", "byol", init=start.folder, settings={"method.decay": 1})
    assert run.model.method_state["target.0.layers.0.weight"].equal(
        start.model.encoder.layers[0].weight
    )
