import json
import shutil
from functools import partial

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import pcssl
from pcssl.errors import PcsslError
from pcssl.methods import METHODS
from pcssl.recipes import TASKS
from pcssl.training import keeping
from pcssl.training.step import Step
from pcssl.training.validation import Validation
from tests.fixtures.benchmarks import blobs, write_shard
from tests.fixtures.interruptions import assert_same_run, before_step, saved_steps, stop_after
from tests.fixtures.runs import read_metrics, same_weights, snapshot, tiny_run
from tests.fixtures.tasks import (
    tiny_finetune,
    write_points,
    write_s3dis,
    write_shapes,
    write_task_data,
)


def assert_refused(cause, run, out, **changes):
    before = snapshot(out)
    with pytest.raises(PcsslError, match=cause):
        run(**changes)
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("method", "own"),
    [
        *((method, {}) for method in METHODS.names),
        ("pointsmile", {"optimizer.name": "sgd", "precision": "bfloat16"}),
        ("simclr", {"method.local.crops": 2, "average_last": 0.5}),
        ("simclr", {"coarse": {"share": 0.5, "points": 8}}),
    ],
)
def test_a_run_stopped_after_every_step_ends_as_an_unbroken_one(data, out, tmp_path, method, own):
    settings = own | {"log_every": 2, "probe.every": 1}
    run = partial(tiny_run, data, method=method, encoder="dgcnn", settings=settings, resume=True)
    for step in range(1, 7):
        stop_after(step, partial(run, out))
        assert saved_steps(out) == [step - 1, step]
    assert_same_run(run(out).folder, run(tmp_path / "unbroken").folder)


@pytest.mark.parametrize(
    ("task", "freeze"), [*((task, False) for task in TASKS), ("classify", True)]
)
def test_fine_tuning_goes_on_with_its_best_epoch(tmp_path, out, task, freeze):
    data = write_task_data(task, tmp_path / "data")
    arguments = {"keep": "best", "epochs": 3, "freeze": freeze, "resume": True}
    run = partial(tiny_finetune, task, data, settings={"optimizer.lr": 0.05}, **arguments)
    expected = run(tmp_path / "unbroken")
    for step in (2, expected.metrics["step"] - 1):
        stop_after(step, partial(run, out))
    found = pcssl.finetune(task, out=out, resume=True, progress=False)
    assert_same_run(out, expected.folder)
    assert found.epoch == expected.epoch


def test_an_early_best_epoch_outlasts_a_stop(data, out, monkeypatch):
    after_epoch = Validation.after_epoch

    def falling(self, epochs):
        self._measure = lambda: -abs(epochs - 2)
        return after_epoch(self, epochs)

    monkeypatch.setattr(Validation, "after_epoch", falling)
    run = partial(tiny_finetune, "classify", data, keep="best", epochs=4, resume=True)
    expected = run(out.with_name("unbroken"))
    stop_after(expected.metrics["step"] - 1, partial(run, out))
    assert run(out).epoch == 2
    assert_same_run(out, expected.folder)


def test_six_folds_go_on_with_the_unfinished_one(tmp_path, out):
    rooms = write_s3dis(tmp_path / "rooms")
    run = partial(tiny_finetune, "semseg", rooms, six_fold=True, batch_size=15, epochs=1)
    expected = run(tmp_path / "unbroken")
    shutil.copytree(run(tmp_path / "other", seed=1).folder, out)

    def in_third_fold():
        if saved_steps(out / "area3"):
            raise KeyboardInterrupt

    with before_step(2, in_third_fold), pytest.raises(KeyboardInterrupt):
        run(out, force=True)
    assert_refused("seed: 0 then, 1 now", partial(run, out), out, seed=1, resume=True)
    finished = (out / "area2/model.safetensors").stat().st_mtime_ns
    assert pcssl.finetune("semseg", out=out, resume=True).result.to_json() == (
        expected.result.to_json()
    )
    assert_same_run(out, expected.folder)
    assert (out / "area2/model.safetensors").stat().st_mtime_ns == finished


@pytest.mark.parametrize("recipe", [None, "pointsmile-paper"])
def test_out_and_resume_alone_take_the_runs_own_settings(data, out, tmp_path, recipe):
    run = partial(tiny_run, data, method=None if recipe else "pointmoment", recipe=recipe)
    stop_after(2, partial(run, out))
    assert_same_run(pcssl.pretrain(out=out, resume=True).folder, run(tmp_path / "b").folder)


def test_a_finished_run_gives_its_result_and_stays_as_it_is(data, tmp_path, monkeypatch):
    pretrain = partial(tiny_run, data, tmp_path / "a", resume=True)
    finetune = partial(tiny_finetune, "classify", data, tmp_path / "b", keep="best", resume=True)
    first = pretrain(), finetune()
    before = snapshot(tmp_path)
    monkeypatch.delattr(Step, "run")
    for again, result in zip((pretrain(), finetune()), first, strict=True):
        assert again.to_json() == result.to_json()
        assert same_weights(again.model.encoder, result.model.encoder)
    assert snapshot(tmp_path) == before
    assert_refused("epochs: 2 then, 3 now", pretrain, tmp_path, epochs=3)

    (tmp_path / "b/scores.json").unlink()  # as if it was killed while it scored
    finetune()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 3}, "seed: 0 then, 3 now"),
        ({"epochs": 4}, "epochs: 3 then, 4 now"),
        ({"precision": "bfloat16"}, 'precision: "float32" then, "bfloat16" now'),
        ({"method": "pointmoment"}, 'method.name: "pointsmile" then, "pointmoment" now'),
        ({"settings": {"optimizer.lr": 0.5}}, "optimizer.lr: 0.001 then, 0.5 now"),
    ],
)
def test_a_changed_setting_is_refused_by_name(run, out, change, named):
    stop_after(3, run)
    assert_refused(named, run, out, **change)


def test_an_edited_config_is_a_changed_setting(run, out):
    stop_after(3, run)
    config = out / "config.toml"
    config.write_text(config.read_text().replace("\nepochs = 3", "\nepochs = 9"))
    assert_refused("epochs: 3 then, 9 now", partial(pcssl.pretrain, out=out, resume=True), out)


def test_a_changed_starting_model_is_refused(data, run, out, tmp_path):
    start = tiny_run(data, tmp_path / "start").folder
    stop_after(3, partial(run, init=start))
    tiny_run(data, start, seed=1, force=True)
    assert_refused("the SHA-256 of --init", run, out, init=start)


def test_a_changed_method_file_is_refused(run, out, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("from pcssl.methods.simclr import SimCLR\nclass Mine(SimCLR): pass\n")
    stop_after(3, partial(run, method=str(file)))
    file.write_text(file.read_text() + "# changed\n")
    assert_refused("method.digest", run, out, method=str(file))
    assert_refused("mine.py has changed", partial(pcssl.pretrain, out=out, resume=True), out)


def test_one_changed_coordinate_is_refused(data, run, out):
    stop_after(3, run)
    xyz, labels = blobs(30, 32)
    xyz[20, 31, 2] += 1e-4
    write_shard(data / "ply_data_train1.h5", data=xyz[18:], label=labels[18:])
    assert_refused("the training clouds: 30 in both, with 1 changed", run, out)


def test_new_files_and_changed_labels_are_named(tmp_path, out):
    shapes = write_shapes(tmp_path / "shapes")
    run = partial(tiny_finetune, "partseg", shapes, out, split="none", resume=True)
    stop_after(3, run)
    relabelled = shapes / "rod/4.csv"
    relabelled.write_text(relabelled.read_text().replace(",3.0000\n", ",4.0000\n", 1))
    assert_refused(r"the training labels: 20 in both, with 1 changed \(rod/4.csv\)", run, out)
    x, y, z = blobs(1, 48)[0][0].T
    write_points(shapes / "rod/late.csv", x=x, y=y, z=z, label=3 + (y > 0))
    assert_refused(r"the training clouds: 20 then, 21 now, with 1 new \(rod/late.csv\)", run, out)


def test_what_has_no_say_in_the_result_may_change(data, run, out, unbroken, tmp_path):
    stop_after(3, run)
    moved = data.rename(tmp_path / "moved")
    free = {"log_every": 1, "probe.enabled": False, "cuda_graph": False}
    resume = partial(pcssl.pretrain, out=out, resume=True)
    stop_after(8, partial(resume, data=moved, settings=free, save_every=0))
    assert same_weights(resume().model.encoder, pcssl.load(unbroken).encoder)
    assert [row["step"] for row in read_metrics(out)] == [2, *range(4, 16)]


def test_states_are_saved_at_each_epoch_and_after_the_interval(run, out):
    def crash():
        raise KeyboardInterrupt

    with before_step(14, crash), pytest.raises(KeyboardInterrupt):
        run()
    assert saved_steps(out) == [5, 10]
    with before_step(14, crash), pytest.raises(KeyboardInterrupt):
        run(save_every=0)
    assert saved_steps(out) == [12, 13]


def test_epochs_too_short_to_pay_for_a_save_go_without(run, out, unbroken, monkeypatch):
    monkeypatch.setattr(keeping, "_FREE_SECONDS", 0)
    monkeypatch.setattr(keeping, "_SHARE_OF_RUN", 0)
    stop_after(12, run)
    assert saved_steps(out) == [0, 12]
    assert_same_run(run().folder, unbroken)


def test_half_a_row_and_rows_after_the_state_are_written_again(run, out, unbroken):
    stop_after(7, run)
    with (out / "metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "loss": 1}\n{"step": 1')
    assert_same_run(run().folder, unbroken)


def test_a_run_that_took_no_step_may_start_again_with_other_settings(run, out, unbroken):
    with before_step(1, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        run(batch_size=30)
    assert_same_run(run().folder, unbroken)


def test_resume_takes_over_nothing_that_it_cannot_check(data, run, out):
    assert_refused("needs the run's folder", partial(tiny_run, data, None, resume=True), out)
    out.mkdir()
    (out / "slurm.log").write_text("mine")
    assert_refused("already exists", run, out)
    stop_after(3, partial(run, force=True))
    assert run(force=True).metrics["step"] == 15
    identity = out / "resume/identity.json"
    identity.write_text(json.dumps(json.loads(identity.read_text()) | {"format_version": 2}))
    assert_refused("has format 2.*Upgrade", run, out)
    identity.unlink()
    assert_refused("missing or damaged", run, out)


def test_a_live_run_keeps_every_other_out(run, out, unbroken):
    def intrude():
        for arguments in ({}, {"resume": False}, {"resume": False, "force": True}):
            with pytest.raises(PcsslError, match="Another run is writing"):
                run(**arguments)

    with before_step(7, intrude):
        assert_same_run(run().folder, unbroken)


def test_tensorboard_has_each_row_once_across_a_crash(run, out):
    def logged():
        files = sorted(out.glob("tensorboard/*"))
        events = [event for file in files for event in EventFileLoader(str(file)).Load()]
        values = [(event.step, value) for event in events for value in event.summary.value]
        return [(step, v.tensor.float_val[0]) for step, v in values if v.tag == "loss"]

    stop_after(3, run)
    with before_step(10, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        run(tensorboard=True)
    assert [step for step, _ in logged()] == [2, 4, 5, 6, 8]
    run(tensorboard=True)
    assert logged() == [(row["step"], pytest.approx(row["loss"])) for row in read_metrics(out)]
    run(resume=False, force=True)
    assert logged() == []
