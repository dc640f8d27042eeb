"""The probes' classifiers as torch modules of standard operators, (B, F) to (B, classes) logits."""

import torch
from torch import Tensor, nn

from pcssl.data.preprocessing import Preprocessing
from pcssl.encoders.base import Encoder
from pcssl.encoders.tasks import Classifier, Prediction
from pcssl.model.description import SavedProbe
from pcssl.model.pose import embed_batch

# Added to each class's share of the neighbours' votes: one that got none is unlikely, not excluded.
_LEAST_SHARE = 1e-3
# By how much the logit of the class that wins an SVM's vote is above the others, at least.
_LEAD = 1e-3


class ProbeHead(nn.Module):
    """`sharpness` scales the scores into calibrated logits, and never changes their order."""

    centre: Tensor
    sharpness: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("sharpness", torch.tensor(1.0))

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(self.scores(features - self.centre))

    def scores(self, centred: Tensor) -> Tensor:
        raise NotImplementedError

    def logits(self, scores: Tensor) -> Tensor:
        return self.sharpness * scores


class PlanesHead(ProbeHead):
    """A score for each of `count` hyperplanes. With one for each class, a logistic regression."""

    planes: Tensor
    offsets: Tensor

    def __init__(self, features: int, count: int) -> None:
        super().__init__(features)
        self.register_buffer("planes", torch.zeros(count, features))
        self.register_buffer("offsets", torch.zeros(count))

    def scores(self, centred: Tensor) -> Tensor:
        return centred @ self.planes.T + self.offsets


class PairwiseHead(PlanesHead):
    """A one-against-one SVM. A positive score is a vote for the first class of its pair."""

    pair: Tensor
    side: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes * (classes - 1) // 2)
        first, second = torch.triu_indices(classes, classes, 1)
        pair = torch.zeros(classes, classes, dtype=torch.int64)
        pair[first, second] = pair[second, first] = torch.arange(len(first))
        order = torch.arange(classes, dtype=torch.float32)
        self.register_buffer("pair", pair, persistent=False)
        self.register_buffer("side", (order - order[:, None]).sign(), persistent=False)

    def logits(self, scores: Tensor) -> Tensor:
        """Pairwise coupling: p(i) is proportional to 1 / (the sum over j of exp(-margin(i, j))).

        Where no class beats all others, that may differ from the vote, whose winner is then put
        just ahead.
        """
        scores = scores[:, self.pair]
        coupled = -torch.logsumexp(-self.sharpness * self.side * scores, dim=2)
        votes = ((scores > 0).to(scores.dtype) * self.side + (self.side < 0)).sum(dim=2)
        order = torch.arange(self.side.shape[0], device=scores.device)
        # Of classes with as many votes, the first wins.
        won = (votes * self.side.shape[0] - order).argmax(dim=1, keepdim=True) == order
        best_other = torch.where(won, -torch.inf, coupled).amax(dim=1, keepdim=True)
        return torch.where(won, torch.maximum(coupled, best_other + _LEAD), coupled)


class NeighborsHead(ProbeHead):
    """The nearest of the labelled `examples`, unit vectors, vote with exp(cosine / temperature)."""

    examples: Tensor
    labels: Tensor

    def __init__(self, features: int, classes: int, probe: SavedProbe) -> None:
        super().__init__(features)
        self.classes, self.temperature = classes, probe.settings["temperature"]
        self.neighbors = min(int(probe.settings["neighbors"]), probe.clouds)
        self.register_buffer("examples", torch.zeros(probe.clouds, features))
        self.register_buffer("labels", torch.zeros(probe.clouds, dtype=torch.int64))

    def scores(self, centred: Tensor) -> Tensor:
        cosines = nn.functional.normalize(centred, dim=1) @ self.examples.T
        nearest, rows = cosines.topk(self.neighbors, dim=1)
        chosen = self.labels[rows][..., None] == torch.arange(self.classes, device=rows.device)
        shares = ((nearest / self.temperature).softmax(dim=1)[..., None] * chosen).sum(dim=1)
        return (shares + _LEAST_SHARE).log()


class ProbeClassifier(Classifier):
    """A frozen encoder with a probe's classifier in the place of the published head."""

    def __init__(self, encoder: Encoder, head: ProbeHead, preprocessing: Preprocessing) -> None:
        nn.Module.__init__(self)
        self.encoder, self.preprocessing = encoder, preprocessing
        self.add_module("head", head)

    def forward(self, clouds: Tensor, draw: object = None) -> Prediction:
        return Prediction(self.head(embed_batch(self.encoder, clouds, self.preprocessing)))


def create_head(probe: SavedProbe, features: int, classes: int) -> ProbeHead:
    """A head with room for the probe's state."""
    if probe.name == "knn":
        return NeighborsHead(features, classes, probe)
    return (PlanesHead if probe.name == "linear" else PairwiseHead)(features, classes)
