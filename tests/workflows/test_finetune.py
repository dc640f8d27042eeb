import json

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

import pcssl
from pcssl.data import DataOptions, open_data
from pcssl.recipes import TASKS, recipe_names
from pcssl.recipes.finetuning import resolve_finetuning
from pcssl.workflows.evaluate import evaluate_probe
from pcssl.workflows.evaluate_task import evaluate_task
from tests.fixtures.benchmarks import blobs, real_data, write_shard
from tests.fixtures.runs import read_metrics, same_weights, tiny_run
from tests.fixtures.shapes import write_table
from tests.fixtures.tasks import (
    scan,
    tiny_finetune,
    write_points,
    write_s3dis,
    write_scans,
    write_shapes,
    write_task_data,
)


@pytest.mark.parametrize("encoder", ["dgcnn", "pointnet"])
@pytest.mark.parametrize("task", TASKS)
def test_each_task_learns_and_its_file_scores_the_same(tmp_path, task, encoder):
    data = write_task_data(task, tmp_path / "data")
    run = tiny_finetune(task, data, tmp_path / "run", encoder, epochs=10, batch_size=8)
    assert run.result.scores.accuracy.value > 75
    again = evaluate_task(task, run.folder, data)
    assert again.to_json() == run.result.to_json()
    assert json.loads((run.folder / "scores.json").read_text())["table"] == again.scores.table
    assert str(tmp_path) not in run.model.description.model_dump_json()


@pytest.mark.parametrize("task", TASKS)
def test_the_config_repeats_the_run_whatever_torchs_generator_holds(tmp_path, task):
    run = tiny_finetune(task, write_task_data(task, tmp_path / "data"), tmp_path / "a", "dgcnn")
    torch.manual_seed(99)
    again = pcssl.finetune(task, recipe=run.folder / "config.toml", out=tmp_path / "b")
    assert same_weights(again.model.network, run.model.network)


@pytest.mark.parametrize(("task", "recipe"), [(t, r) for t in TASKS for r in recipe_names(t)])
def test_published_recipes_keep_dgcnns_schedule(task, recipe):
    settings = resolve_finetuning(task, recipe)
    optimizer, schedule = settings.optimizer, settings.schedule
    assert (optimizer.name, optimizer.lr, optimizer.weight_decay) == ("sgd", 0.1, 1e-4)
    assert (schedule.name, schedule.warmup, schedule.min_lr) == ("cosine", 0, 1e-3)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("classify", (200, 32, 20, 0.7)),
        ("partseg", (250, 16, 20, 0.5)),
        ("semseg", (100, 24, 40, 0.5)),
    ],
)
def test_pointsmiles_recipe_keeps_pointnets_schedule(task, expected):
    found = resolve_finetuning(task, "pointsmile-paper", {"encoder": "pointnet"})
    steps = found.schedule.step_epochs, found.schedule.step_factor
    assert (found.epochs, found.batch_size, *steps) == expected
    assert (found.optimizer.name, found.optimizer.lr, found.label_smoothing) == ("adam", 1e-3, 0)


def test_a_frozen_encoder_keeps_its_weights_and_statistics(data, tmp_path):
    start = tiny_run(data, tmp_path / "start")

    def encoder(name, **arguments):
        return tiny_finetune(
            "classify", data, tmp_path / name, None, init=start.folder, **arguments
        )

    frozen = encoder("frozen", freeze=True, epochs=8)
    assert same_weights(frozen.model.encoder, start.model.encoder)
    assert frozen.result.scores.accuracy.value > 75
    assert frozen.transfer.new == ("head.hidden.0", "head.last")
    assert not same_weights(encoder("tuned").model.encoder, start.model.encoder)
    slow = encoder("slow", settings={"encoder_lr_factor": 1e-9})
    torch.testing.assert_close(*(list(r.model.encoder.parameters()) for r in (slow, start)))


@pytest.mark.parametrize("method", ["pointsmile", "pointmoment"])
def test_a_pretrained_trunk_is_widened_to_the_nine_channels(data, tmp_path, method):
    start = tiny_run(data, tmp_path / "start", method, "dgcnn-semseg")
    rooms = write_s3dis(tmp_path / "rooms")
    run = tiny_finetune("semseg", rooms, tmp_path / "run", None, init=start.folder, freeze=True)
    assert run.transfer.added_inputs == ("color", "room_position")
    x = torch.rand(2, 16, 9, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(run.model.encoder(x), start.model.encoder(x[..., :3]))


def test_the_best_epoch_is_chosen_on_validation_and_the_test_split_has_no_say(data, tmp_path):
    arguments = {"keep": "best", "epochs": 6, "settings": {"optimizer.lr": 3.0}}
    run = tiny_finetune("classify", data, tmp_path / "a", **arguments)
    curve = [row["validation_accuracy"] for row in read_metrics(run.folder)]
    assert run.epoch == len(curve) - np.argmax(curve[::-1])
    assert run.model.description.origin.clouds == 24
    (data / "ply_data_test0.h5").write_bytes(b"junk")
    tuned = tiny_finetune("classify", data, tmp_path / "b", split="validation", **arguments)
    assert same_weights(tuned.model.network, run.model.network)
    assert tuned.result.scores.accuracy.value == max(curve)


def test_six_folds_pool_their_points(tmp_path):
    rooms = write_s3dis(tmp_path / "rooms")
    run = tiny_finetune("semseg", rooms, tmp_path / "run", "dgcnn", six_fold=True, points=32)
    truth, predicted = [], []
    for area, fold in enumerate(run.folds, start=1):
        blocks = open_data(rooms, DataOptions(variant=f"area{area}", features="color")).read("test")
        x = np.concatenate([blocks.inputs, blocks.point_fields["room_position"]], axis=2)
        predicted += fold.model.network(torch.tensor(x)).logits.argmax(2).flatten().tolist()
        truth += blocks.point_fields["label"].flatten().tolist()
    assert len(truth) == 36 * 32
    pooled = 100 * jaccard_score(truth, predicted, average="macro")
    assert run.result.scores.miou.value == pytest.approx(pooled)
    assert evaluate_task("semseg", run.folder, rooms).to_json() == run.result.to_json()
    assert resolve_finetuning("semseg", run.folder / "config.toml").encoder.position_channel == 6

    with pytest.raises(pcssl.PcsslError, match="trained on all 6 clouds of the test"):
        evaluate_task("semseg", run.folder / "area1", rooms, DataOptions(variant="area2"))
    with pytest.raises(pcssl.PcsslError, match="same rooms"):
        evaluate_task("semseg", [run.folder / "area1"] * 2, rooms)


def test_named_rooms_are_held_out_now_and_later(tmp_path):
    rooms = write_s3dis(tmp_path / "rooms", areas=[6])
    run = tiny_finetune("semseg", rooms, tmp_path / "run", hold_out="office_2", batch_size=3)
    assert (run.model.description.origin.clouds, run.result.protocol.scored_clouds) == (3, 3)
    assert evaluate_task("semseg", run.folder, rooms).protocol == run.result.protocol


def test_a_users_scans_are_split_by_scan_and_unlabelled_points_do_not_count(tmp_path):
    scans = write_scans(tmp_path / "scans")
    arguments = {"point_labels": "kind", "ignore": [0], "epochs": 10, "points": 64}
    run = tiny_finetune("semseg", scans, tmp_path / "run", "dgcnn", **arguments)
    assert run.model.description.class_names == ("2", "6")
    assert run.model.description.origin.clouds == 8
    assert run.result.rooms.shape == (1, 2, 2)
    assert run.result.rooms.sum() == 540
    assert run.result.scores.miou.value > 90

    other = scan(9)
    assert (
        evaluate_task(
            "semseg", run.folder, write_points(tmp_path / "a.csv", **other)
        ).scores.miou.value
        > 90
    )
    other["kind"][5] = 17
    with pytest.raises(
        pcssl.PcsslError, match="label 17, outside the model's 2 point classes: 2, 6"
    ):
        evaluate_task("semseg", run.folder, write_points(tmp_path / "b.csv", **other))
    assert evaluate_task("semseg", run.folder, tmp_path / "b.csv", ignore=[17]).rooms.sum() == 539


def test_a_users_labels_keep_groups_apart_and_are_never_scored_once_trained_on(tmp_path):
    shapes = write_shapes(tmp_path / "shapes")
    rows = [(f"{c}/{n}", c, f"{c}{n // 2}") for c in ("rod", "plate") for n in range(10)]
    table = write_table(tmp_path / "t.csv", rows, ("file", "label", "group"))
    run = tiny_finetune("classify", shapes, tmp_path / "run", labels=table)
    assert (run.result.protocol.split, run.result.protocol.scored_clouds) == ("held-out", 4)
    options = DataOptions(labels=table)
    assert evaluate_task("classify", run.folder, shapes, options).protocol == run.result.protocol
    with pytest.raises(pcssl.PcsslError, match="trained on the labels of 16 of the 20"):
        evaluate_probe(run.folder, shapes, options)
    everything = tiny_finetune("classify", shapes, tmp_path / "all", split="none")
    assert everything.result is None
    with pytest.raises(pcssl.PcsslError, match="trained on all 4 clouds of the held-out part"):
        tiny_finetune("classify", shapes, tmp_path / "on", None, init=everything.folder)


def test_a_small_file_is_filled_up_as_in_training_and_its_points_count_once(tmp_path):
    run = tiny_finetune(
        "partseg", write_shapes(tmp_path / "a"), tmp_path / "run", "dgcnn", points=48
    )
    small = write_shapes(tmp_path / "small", each=2, points=10, seed=1)
    clouds = open_data(small, DataOptions(point_labels="label")).read("train")
    logits = run.model.network(
        torch.tensor(clouds.xyz[:][:, np.arange(48) % 10]), torch.tensor(clouds.labels)
    )
    predicted = np.array([3, 4, 7, 9])[logits.logits[:, :10].argmax(2)]
    expected = 100 * (predicted == clouds.point_fields["label"][:]).mean()
    scores = evaluate_task("partseg", run.folder, small).scores
    assert scores.unrestricted_accuracy.value == pytest.approx(expected)


def test_a_model_is_scored_on_the_variant_of_scanobjectnn_that_it_was_trained_on(tmp_path):
    (folder := tmp_path / "h5_files" / "main_split").mkdir(parents=True)
    for seed, (name, count) in enumerate(
        (f"{split}_objectdataset{suffix}.h5", count)
        for split in ("training", "test")
        for suffix, count in {"": 9, "_augmentedrot_scale75": 12}.items()
    ):
        xyz, labels = blobs(count, 32, seed)
        write_shard(folder / name, data=xyz, label=labels, mask=np.zeros((count, 32)))
    run = tiny_finetune("classify", folder.parent, tmp_path / "run", variant="pb_t50_rs")
    assert len(run.model.description.class_names) == 15
    protocol = evaluate_task("classify", run.folder, folder.parent).protocol
    assert (protocol.variant, protocol.scored_clouds) == ("pb_t50_rs", 12)


def test_classes_are_matched_by_name(data, tmp_path):
    run = tiny_finetune("classify", data, tmp_path / "run", epochs=10)
    (data / "shape_names.txt").write_text("plate\nrod\nball\n")
    swapped = evaluate_task("classify", run.folder, data).scores.confusion
    np.testing.assert_array_equal(swapped, run.result.scores.confusion[[1, 0, 2]])


def test_a_benchmarks_validation_split_is_trained_on_unless_it_is_needed(data, tmp_path):
    xyz, labels = blobs(9, 32, seed=7)
    write_shard(data / "ply_data_val0.h5", data=xyz, label=labels)
    joined = tiny_finetune("classify", data, tmp_path / "a")
    apart = tiny_finetune("classify", data, tmp_path / "b", split="validation")
    assert [run.model.description.origin.clouds for run in (joined, apart)] == [39, 30]
    assert apart.result.protocol.scored_clouds == 9


def test_a_short_run_on_real_rooms_learns(tmp_path):
    run = pcssl.finetune(
        "semseg",
        data=real_data("s3dis_area6"),
        out=tmp_path / "run",
        hold_out=["office_2", "office_26", "copyRoom_1"],
        epochs=8,
        batch_size=8,
        points=128,
        split="validation",
    )
    assert run.model.description.origin.clouds + run.result.protocol.scored_clouds == 176 - 50
    assert run.result.scores.accuracy.value > 65
