import re
from functools import partial

import numpy as np
import pytest
import torch

import pcssl
from pcssl.errors import PcsslError
from pcssl.methods import pointsmile
from pcssl.training import state
from pcssl.training.state_files import find_states
from tests.fixtures.interruptions import assert_same_run, before_step, saved_steps, stop_after
from tests.fixtures.processes import Process
from tests.fixtures.runs import snapshot, tiny_run
from tests.long_runs import ranks


def states_in(out):
    return [path for _, path in find_states(out / "resume")]


def assert_all_finite(out):
    for path in states_in(out):
        assert all(t.isfinite().all() for t in state.decode(path.read_bytes()).tensors.values())


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda y: (0 * y.sum()).log(), "loss, regularizer, local"),
        # The root of 0 is finite, and its slope is not.
        (lambda y: (0 * y.sum()).sqrt(), r"the gradient of method.classifier.1.\w+"),
    ],
)
@pytest.mark.parametrize(("save_every", "kept"), [(None, 5), (0, 6)])
def test_a_fault_is_named_with_its_step_and_never_saved(
    data, run, out, unbroken, monkeypatch, spoil, named, save_every, kept
):
    with monkeypatch.context() as patch:
        spoiled = partial(patch.setitem, pointsmile._REGULARIZERS, "squared", spoil)
        message = f"at step 7: {named} became NaN or infinite.*weights, of step {kept}, are in"
        with before_step(7, spoiled), pytest.raises(PcsslError, match=message):
            run(save_every=save_every)
    assert saved_steps(out)[-1] == kept
    assert_all_finite(out)

    last_good = pcssl.load(out / "last-good.safetensors")
    assert last_good.description.origin.steps == kept
    saved = state.decode(states_in(out)[0].read_bytes()).part("task.encoder")
    torch.testing.assert_close(last_good.encoder.state_dict(), saved, rtol=0, atol=0)
    assert_same_run(run().folder, unbroken)


def test_an_update_that_overflows_is_never_saved(data, out):
    settings = {"optimizer": {"name": "sgd", "lr": 1e30, "weight_decay": 1e30}}
    with pytest.raises(PcsslError, match=r"at step 1: encoder.layers.0.weight became NaN"):
        tiny_run(data, out, settings=settings, save_every=0)
    assert saved_steps(out) == [0]


@pytest.mark.parametrize("failing", ["state", "row"])
def test_a_full_disk_leaves_the_previous_state_whole(data, run, out, unbroken, failing):
    stop_after(7, run)
    before = {path: path.read_bytes() for path in states_in(out)}
    # The log has room for one more row and part of the next, or for all of them.
    size = (out / "metrics.jsonl").stat().st_size * 11 // 8 if failing == "row" else 20_000
    settings = run.keywords["settings"] | {"log_every": 1 if failing == "row" else 2}
    message = Process(ranks.fill_the_disk, data, out, settings, size).result()
    assert re.search("Cannot write to .*run: File too large. What was saved before is", message)
    assert {path: path.read_bytes() for path in states_in(out)} == before
    assert not list(out.rglob("*.part"))
    assert_same_run(run().folder, unbroken)


def test_running_out_of_memory_names_the_settings(data, out):
    message = Process(ranks.exhaust_memory, data, out).result()
    assert "Out of memory. Lower --batch-size (now 30) or --points (now 1,000,000)" in message
    assert tiny_run(data, out, resume=True).model_file.is_file()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: bytes(len(content)),
    ],
    ids=["empty", "cut", "one bit", "zeros"],
)
def test_a_damaged_state_falls_back_to_the_one_before(run, out, unbroken, caplog, damage):
    stop_after(8, run)
    newest = states_in(out)[0]
    newest.write_bytes(damage(newest.read_bytes()))
    stop_after(6, run)
    assert (
        f"{newest} is damaged, so the run goes on from the state before it, of step 5"
        in caplog.text
    )
    assert saved_steps(out) == [5, 6]
    assert_same_run(run().folder, unbroken)


def test_with_every_state_damaged_nothing_is_overwritten(run, out):
    stop_after(8, run)
    for path in states_in(out):
        path.write_bytes(b"junk")
    before = snapshot(out)
    with pytest.raises(PcsslError, match=r"Every saved state .* is damaged"):
        run()
    assert snapshot(out) == before


def test_a_newer_state_format_is_refused_by_name(run, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state, "FORMAT_VERSION", 2)
        stop_after(8, run)
    with pytest.raises(PcsslError, match="has state format 2, and this pcssl reads format 1"):
        run()


@pytest.mark.parametrize("steps", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_resident_memory_is_flat(data, out, steps):
    sizes = Process(ranks.resident_bytes, data, out, steps).result()
    floors = np.reshape(sizes, (10, -1)).min(axis=1)[1:]
    print("The fewest resident bytes of each tenth of the run after the first:", *floors)
    # The allocator warms up, and may take a huge page now and then; a leak shows in every tenth.
    assert np.median(np.diff(floors[3:])) < 64 << 10
    assert max(sizes) - floors[0] < 16 << 20
