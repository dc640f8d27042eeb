"""What a GPU needs of a training step, as far as a CPU can show it."""

from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pcssl import ops
from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError
from pcssl.methods import METHODS
from pcssl.model import placement
from pcssl.ops import cuda
from pcssl.recipes import TASKS
from pcssl.training import feed, loop
from pcssl.training.devices import device_for
from pcssl.training.step import Step
from tests.emulator.backend import emulated_backend
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.processes import on_ranks
from tests.fixtures.runs import read_metrics, same_weights, tiny_run
from tests.fixtures.tasks import tiny_finetune, write_task_data

every_method = pytest.mark.parametrize("method", METHODS.names)
every_task = pytest.mark.parametrize("task", TASKS)
needs_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and cuda.is_built()), reason="needs a GPU and the CUDA kernels"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "blobs"
    write_modelnet(folder)
    return folder


def losses(run):
    return [row["loss"] for row in read_metrics(run.folder)]


@pytest.mark.parametrize("method", ["pointsmile", "pointmoment"])
@pytest.mark.parametrize("encoder", ["dgcnn", "pointnet"])
def test_the_emulated_cuda_kernels_follow_the_cpus_losses(data, tmp_path, method, encoder):
    # Seed 0 has a point whose fourth and fifth neighbours tie within rounding.
    settings = {"log_every": 1, "probe.enabled": False, "seed": 1}
    on_cpu = tiny_run(data, tmp_path / "cpu", method, encoder, settings)
    with ops.use_backend(emulated_backend(tensor_cores=False)):
        emulated = tiny_run(data, tmp_path / "emulated", method, encoder, settings)
    assert emulated.model.description.origin.backend == "cuda-emulated"
    assert len(losses(on_cpu)) >= 6
    assert losses(emulated) == pytest.approx(losses(on_cpu), rel=1e-3)


def assert_no_waiting_and_no_random_state(monkeypatch, train):
    """The profiler sees inside pcssl's operators too. What torch's own do on a CPU is no matter."""
    called, run = set(), Step.run

    def watched(step):
        if step.number == 0:  # it creates the optimiser's state, before any recording
            return run(step)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            run(step)
        for event in profile.events():
            if not (event.cpu_parent and event.cpu_parent.name.startswith("aten::")):
                called.add(event.name.removeprefix("aten::"))
        raise StopIteration

    monkeypatch.setattr(Step, "run", watched)
    with ops.use_backend(emulated_backend()), pytest.raises(StopIteration):
        train(batch_size=3, precision="bfloat16")
    reading = {"item", "is_nonzero", "_local_scalar_dense", "nonzero", "equal", "resolve_conj"}
    uploading, stateful = {"lift_fresh"}, {"rand", "randn", "randint", "bernoulli", "randperm"}
    assert {"addmm", "pcssl::views"} <= called
    assert called & (reading | uploading | stateful | {"dropout"}) == set()


@pytest.mark.parametrize(
    ("method", "encoder"),
    [
        (method, encoder)
        for method in METHODS.names
        for encoder in (ENCODERS.names if method.startswith("point") else ["pointnet"])
    ],
)
def test_a_step_never_waits_for_the_device(data, tmp_path, monkeypatch, method, encoder):
    train = partial(tiny_run, data, tmp_path, method, encoder)
    assert_no_waiting_and_no_random_state(monkeypatch, train)


@every_task
@pytest.mark.parametrize("encoder", ["dgcnn", "pointnet"])
def test_nor_does_a_step_with_labels(tmp_path, monkeypatch, task, encoder):
    data = write_task_data(task, tmp_path / "data")
    train = partial(tiny_finetune, task, data, tmp_path / "run", encoder)
    assert_no_waiting_and_no_random_state(monkeypatch, train)


def watch_a_shared_step(data, out):
    with pytest.MonkeyPatch.context() as monkeypatch:
        assert_no_waiting_and_no_random_state(monkeypatch, partial(tiny_run, data, out))
    return "watched"


def test_nor_does_a_step_that_two_processes_share(data, tmp_path):
    emulated_backend()  # built once, before the two need it
    assert on_ranks(2, watch_a_shared_step, data, tmp_path) == ["watched"] * 2


@pytest.mark.parametrize(
    ("name", "gpus", "neighbors", "outcome"),
    [
        ("auto", 4, 3, "cuda:2"),
        ("cuda", 1, 1, "cuda:0"),
        ("cuda:3", 4, 1, "cuda:3"),
        ("cpu", 4, 3, "cpu"),
        ("auto", 2, 3, "3 processes on this machine need a GPU each"),
        ("cuda:1", 4, 3, "--device cuda:1 gives 1"),
    ],
)
def test_each_process_takes_a_gpu_of_its_own(monkeypatch, name, gpus, neighbors, outcome):
    current = [0]
    for key, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: gpus,
        "set_device": current.append,
        "current_device": lambda: current[-1],
    }.items():
        monkeypatch.setattr(torch.cuda, key, stand_in)
    monkeypatch.setattr(placement, "require_correct_kernels", Mock())
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(neighbors))
    monkeypatch.setenv("LOCAL_RANK", str(neighbors - 1))
    try:
        found = device_for(name, 8, Mock(size=6, highest=lambda *numbers: numbers))
    except PcsslError as error:
        found = error
    assert outcome in str(found)


class Recording(TorchDispatchMode):
    """Like a CUDA graph: recording has no effect, and a replay runs no Python of the step."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, formals = kwargs or {}, operator._schema.arguments
        actuals = dict(zip((formal.name for formal in formals), args, strict=False)) | kwargs
        written = [actuals.get(f.name) for f in formals if f.alias_info and f.alias_info.is_write]
        self.overwritten += [(t, t.clone()) for t in tree_leaves(written) if t is not None]
        result = operator(*args, **kwargs)
        if not operator.is_view and operator.namespace != "profiler":
            self.calls.append((operator, args, kwargs, result))
        return result

    def reset(self):
        self.calls.clear()

    @contextmanager
    def record(self, stream):
        self.overwritten.clear()
        with self:
            yield
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operator, args, kwargs, result in self.calls:
            again = tree_leaves(operator(*args, **kwargs))
            for place, value in zip(tree_leaves(result), again, strict=True):
                if place is not value:
                    place.data.copy_(value)


@pytest.fixture
def recording(monkeypatch):
    graph = Recording()
    monkeypatch.setattr(loop, "_recordable", lambda step, plan: plan.options.cuda_graph)
    for name, stand_in in {
        "CUDAGraph": lambda: graph,
        "graph": Recording.record,
        "Stream": lambda device: Mock(),
        "current_stream": Mock,
        "stream": nullcontext,
        "device": nullcontext,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return graph


@every_method
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_replaying_a_recorded_step_trains_the_same(data, tmp_path, recording, method, optimizer):
    settings = {"optimizer.name": optimizer, "epochs": 4}
    eager = tiny_run(data, tmp_path / "eager", method, "dgcnn", settings | {"cuda_graph": False})
    replayed = tiny_run(data, tmp_path / "replayed", method, "dgcnn", settings)
    assert recording.replays == replayed.metrics["step"] - 3
    assert losses(replayed) == losses(eager)
    assert same_weights(replayed.model.encoder, eager.model.encoder)


def test_each_resolution_is_recorded_anew(data, tmp_path, recording):
    settings = {"epochs": 4, "coarse": {"share": 0.5, "points": 8}}
    eager = tiny_run(data, tmp_path / "eager", "simclr", "dgcnn", settings | {"cuda_graph": False})
    replayed = tiny_run(data, tmp_path / "replayed", "simclr", "dgcnn", settings)
    assert recording.replays == replayed.metrics["step"] - 2 * 3
    assert same_weights(replayed.model.encoder, eager.model.encoder)


@every_task
def test_replayed_and_streamed_steps_with_labels_train_the_same(
    tmp_path, recording, monkeypatch, task
):
    data = write_task_data(task, tmp_path / "data")
    eager = tiny_finetune(task, data, tmp_path / "eager", "dgcnn", {"cuda_graph": False})
    monkeypatch.setattr(feed, "_fits", lambda size, device: False)
    replayed = tiny_finetune(task, data, tmp_path / "replayed", "dgcnn")
    assert recording.replays == replayed.metrics["step"] - 3
    assert same_weights(replayed.model.network, eager.model.network)


def test_a_step_that_cannot_be_recorded_names_the_way_out(data, tmp_path, recording, monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", Mock(side_effect=RuntimeError("not permitted")))
    with pytest.raises(PcsslError, match=r"not permitted.*cuda_graph=false"):
        tiny_run(data, tmp_path)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_streamed_data_trains_the_same(data, tmp_path, monkeypatch, device):
    resident = tiny_run(data, tmp_path / "resident", device=device)
    monkeypatch.setattr(feed, "_fits", lambda size, device: False)
    streamed = tiny_run(data, tmp_path / "streamed", device=device)
    assert same_weights(streamed.model.encoder, resident.model.encoder)


@needs_gpu
@every_method
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpu_repeats_its_bits_and_follows_the_cpu(data, tmp_path, method, precision):
    def run(name, device, **settings):
        settings |= {"log_every": 1, "precision": precision}
        return tiny_run(data, tmp_path / name, method, "dgcnn", settings, device=device)

    first, second = run("first", "cuda"), run("second", "cuda")
    assert first.model.description.origin.backend == "cuda"
    assert same_weights(first.model.encoder, second.model.encoder)
    assert losses(run("eager", "cuda", cuda_graph=False)) == pytest.approx(losses(first), rel=1e-3)
    # Rounding alone moves so small a run by a quarter within three steps, on a CPU too.
    compared = slice(None if precision == "float32" else 1)
    assert losses(run("cpu", "cpu"))[compared] == pytest.approx(losses(first)[compared], rel=5e-2)


@needs_gpu
def test_a_gpu_records_each_resolution_anew(data, tmp_path):
    def run(graph):
        settings = {"epochs": 4, "coarse": {"share": 0.5, "points": 8}, "cuda_graph": graph}
        return tiny_run(data, tmp_path / str(graph), "simclr", "dgcnn", settings, device="cuda")

    assert losses(run(True)) == pytest.approx(losses(run(False)), rel=1e-3)


@needs_gpu
@every_task
@pytest.mark.parametrize("encoder", ["dgcnn", "pointnet"])
def test_a_gpu_fine_tunes_the_same_with_and_without_the_graph(tmp_path, task, encoder):
    data = write_task_data(task, tmp_path / "data")
    replayed, eager = (
        tiny_finetune(task, data, tmp_path / str(on), encoder, {"cuda_graph": on}, device="cuda")
        for on in (True, False)
    )
    assert replayed.metrics["step"] > 3
    assert replayed.model.description.origin.backend == "cuda"
    assert losses(replayed) == pytest.approx(losses(eager), rel=1e-3)
