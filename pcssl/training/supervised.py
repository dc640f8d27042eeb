"""Training with labels: of clouds, or of their points."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcssl.augment.views import ViewMaker
from pcssl.data.clouds import POINT_LABEL, UNLABELLED, Clouds, Indices
from pcssl.distributed import first_position, gather_rows
from pcssl.encoders.layers import Norm
from pcssl.encoders.tasks import Classifier, Prediction
from pcssl.methods.base import Objective
from pcssl.model.inference import device_of
from pcssl.model.network import Network
from pcssl.ops import Draw
from pcssl.training.feed import feed_for
from pcssl.training.options import SupervisedOptions
from pcssl.training.plan import Plan
from pcssl.training.task import ParameterGroup, Task


class Finetuning(Task):
    """A network, fed with one view of each cloud. A point's label follows it into the view."""

    def __init__(
        self, network: Network, clouds: Clouds, view_maker: ViewMaker, options: SupervisedOptions
    ) -> None:
        super().__init__()
        self.network, self.view_maker, self.options = network, view_maker, options
        device, size = device_of(network), options.batch_size
        network.encoder.requires_grad_(not options.freeze)
        for layer in self.train().modules():
            if isinstance(layer, Norm) and layer.training:
                layer.restart_running_stats()
        self.feeds = [feed_for(clouds.inputs, size, device)]
        if not isinstance(network, Classifier):
            self.feeds.append(feed_for(clouds.point_fields[POINT_LABEL], size, device))
        labels = np.full(len(clouds), UNLABELLED) if clouds.labels is None else clouds.labels
        self.cloud_labels = torch.tensor(labels, device=device)
        self.hard_count = torch.zeros((), dtype=torch.int64, device=device)

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder keeps its BatchNorm statistics too."""
        super().train(mode)
        self.network.encoder.train(mode and not self.options.freeze)
        return self

    def parameter_groups(self) -> list[ParameterGroup]:
        named = list(self.network.named_parameters())
        head = ParameterGroup([p for name, p in named if not name.startswith("encoder.")])
        encoder = list(self.network.encoder.parameters())
        tuned = [ParameterGroup(encoder, self.options.encoder_lr_factor)]
        return [head] if self.options.freeze else [head, *tuned]

    def prepare(self, step: int, batch: Indices, plan: Plan) -> Mapping[str, float]:
        for feed in self.feeds:
            feed.stage(batch)
        return {}

    def forward(self, indices: Tensor, step: Tensor) -> Objective:
        clouds, draw = self.feeds[0], Draw(self.options.seed, step, first_position())
        (view,), (source,) = self.view_maker.inputs_and_sources(
            clouds.stored, clouds.rows(indices), step, self.hard_count
        )
        of_cloud = self.cloud_labels[indices]
        if isinstance(self.network, Classifier):
            return supervised_loss(self.network(view, draw), of_cloud, self.options)
        labels = self.feeds[1]
        of_point = labels.stored[labels.rows(indices)[:, None], source].long()
        category = of_cloud if self.network.categories else None
        return supervised_loss(self.network(view, category, draw), of_point, self.options)


def supervised_loss(
    prediction: Prediction, labels: Tensor, options: SupervisedOptions
) -> Objective:
    """The mean cross-entropy of what is labelled in the global batch, and the T-Net's penalty."""
    logits, classes = prediction.logits.flatten(0, -2), prediction.logits.shape[-1]
    losses = torch.nn.functional.cross_entropy(
        logits.to(torch.promote_types(logits.dtype, torch.float32)),
        labels.flatten(),
        ignore_index=UNLABELLED,
        reduction="none",
        # torch spreads its share over all classes, and DGCNN's over the wrong ones alone.
        label_smoothing=options.label_smoothing * classes / (classes - 1),
    )
    sums = [losses, logits.argmax(dim=1) == labels.flatten(), labels != UNLABELLED]
    per_cloud = [each.reshape(len(labels), -1).sum(dim=1).to(losses.dtype) for each in sums]
    total, right, count = gather_rows(torch.stack(per_cloud, dim=1)).sum(dim=0)
    loss, count = total / count.clamp(min=1), count.clamp(min=1)
    terms = {"cross_entropy": loss, "train_accuracy": 100 * right / count}
    if prediction.penalty is not None:
        # A mean, as in OcCo. Summed, it swamps the loss of a trunk pre-trained without it.
        terms["orthogonality"] = gather_rows(prediction.penalty).mean()
        loss = loss + options.orthogonality_weight * terms["orthogonality"]
    return Objective(loss, terms)
