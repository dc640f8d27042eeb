"""How long work will take here, from a few steps of each kind on random clouds."""

from collections.abc import Callable
from time import perf_counter

import torch
from torch import Tensor, nn

from pcssl import encoders
from pcssl.encoders.base import Trunk
from pcssl.encoders.tasks import CLASSIFIER_HEADS, SEGMENTER_HEADS, Classifier, Segmenter
from pcssl.model.description import PROTOCOL_POINTS, Component
from pcssl.model.inference import clouds_per_batch, extract_features
from pcssl.ops import Draw
from pcssl.recipes.finetuning import FinetuneSettings
from pcssl.recipes.settings import PretrainSettings
from pcssl.training.optimizers import create_optimizer
from pcssl.training.options import LoopOptions
from pcssl.workflows.networks import create_networks
from pcssl.workflows.reproduce.job import Work, digest

# Of a method's options, those that change what a step costs.
_COSTLY = {"name", "digest", "hidden_width", "embedding_width", "shared_pass", "local"}
_SIZE = {"encoder": True, "points": True, "batch_size": True, "precision": True}
_CLASSES = 40
# A call that takes this long has hidden the cost of being the first.
_LONG_SECONDS = 0.5


class Estimator:
    """Each kind of step is timed once. Reading data and fitting probes are not counted."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._step = device, torch.zeros((), dtype=torch.int64, device=device)
        self._per_cloud: dict[str, float] = {}

    def pretraining(self, work: Work) -> float:
        settings = work.pretraining(str(self._device))
        clouds = sum(copy.clouds for copy in work.copies if not copy.labelled)
        return clouds * sum(
            epochs * self._per_view_pair(settings.model_copy(update={"points": points}))
            for epochs, points in settings.stages
        )

    def measuring(self, work: Work) -> float:
        """The rest of the job: fine-tuning, and encoding what is scored."""
        job, copies = work.job, [copy for copy in work.copies if copy.labelled]
        if not copies:
            return 0
        points = min(copies[0].points, job.finetune.points if job.finetune else PROTOCOL_POINTS)
        if job.finetune is None:
            kind = [job.encoder.model_dump(), points]
            each = self._once(kind, lambda: self._encoding(job.encoder, points))
            return each * sum(copy.clouds for copy in copies)
        settings = job.finetune.model_copy(update={"points": points})
        size = settings.model_dump(mode="json", include={**_SIZE, "task": True})
        each = self._once(size, lambda: self._finetune_step(settings))
        trained = settings.epochs * copies[0].clouds * (6 if settings.six_fold else 1)
        # Segmentation scores every stored point, and a forward pass is about a third of a step.
        passes = 1 if settings.task == "classify" else copies[0].points / points
        return each * (trained + passes * sum(copy.clouds for copy in copies[1:]) / 3)

    def _per_view_pair(self, settings: PretrainSettings) -> float:
        kind = settings.model_dump(mode="json", include={**_SIZE, "method": _COSTLY})
        return self._once(kind, lambda: self._pretrain_step(settings))

    def _once(self, kind: object, measure: Callable[[], float]) -> float:
        if (key := digest(kind)) not in self._per_cloud:
            with torch.random.fork_rng(devices=[]):
                self._per_cloud[key] = measure()
        return self._per_cloud[key]

    def _pretrain_step(self, settings: PretrainSettings) -> float:
        encoder, method = create_networks(settings)
        shape = 2, settings.batch_size, max(settings.points, encoder.min_points)
        views = torch.rand(*shape, encoder.in_channels).to(self._device).unbind()
        both = nn.ModuleList([encoder, method])
        return self._training(both, lambda: method(encoder, views, self._step).loss, settings)

    def _finetune_step(self, settings: FinetuneSettings) -> float:
        name = settings.encoder.name
        encoder = encoders.create(name, **settings.encoder.options)
        network: nn.Module = Classifier(encoder, _CLASSES, CLASSIFIER_HEADS[name])
        if settings.task != "classify" and isinstance(encoder, Trunk):
            network = Segmenter(encoder, _CLASSES, SEGMENTER_HEADS[name])
        shape = settings.batch_size, max(settings.points, encoder.min_points), encoder.in_channels
        clouds, draw = torch.rand(shape).to(self._device), Draw(0, self._step)
        return self._training(network, lambda: network(clouds, draw=draw).logits.mean(), settings)

    def _training(self, network: nn.Module, loss: Callable[[], Tensor], loop: LoopOptions) -> float:
        rate = torch.tensor(1e-6, device=self._device)
        optimizer = create_optimizer(network.to(self._device).parameters(), loop.optimizer, rate)

        def step() -> None:
            optimizer.zero_grad()
            with torch.autocast(self._device.type, torch.bfloat16, loop.precision == "bfloat16"):
                value = loss()
            value.backward()
            optimizer.step()
            value.item()  # waits for a GPU

        return _seconds(step) / loop.batch_size

    def _encoding(self, architecture: Component, points: int) -> float:
        encoder = encoders.create(architecture.name, **architecture.options).to(self._device)
        count = clouds_per_batch(self._device, PROTOCOL_POINTS)
        clouds = torch.rand(count, max(points, encoder.min_points), encoder.in_channels).numpy()
        return _seconds(lambda: extract_features(encoder, clouds)) / count


def _seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 3 and times[-1] < _LONG_SECONDS):
        began = perf_counter()
        call()
        times.append(perf_counter() - began)
    return min(times)
