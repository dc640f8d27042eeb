"""The segmentation networks and the task heads, in the manner of textbook.py."""

from itertools import pairwise

import torch
from torch import nn

from bench import textbook
from bench.textbook import EdgeConv, Pooled, TNet, Unit, knn, move_xyz


class Trunk(nn.Module):
    """describe(x) gives the cloud's features and a list of the points'."""

    def forward(self, x):
        return self.describe(x)[0]


class SceneDGCNN(Trunk):
    def __init__(self, in_channels=3, widths=(64, 64, 64, 64, 64, 1024), k=20, position_channel=0):
        super().__init__()
        a, b, c, d, e, last = widths
        self.blocks = nn.ModuleList(
            [EdgeConv(in_channels, a, b), EdgeConv(b, c, d), EdgeConv(d, e)]
        )
        self.pooled = Pooled(b + d + e, last, 0.2)
        self.k, self.first = k, position_channel

    def describe(self, x):
        x1 = self.blocks[0](x, knn(x[..., self.first : self.first + 3], self.k))
        x2 = self.blocks[1](x1, knn(x1, self.k))
        x3 = self.blocks[2](x2, knn(x2, self.k))
        return self.pooled(torch.cat([x1, x2, x3], dim=-1)), [x1, x2, x3]


class PartDGCNN(SceneDGCNN):
    def __init__(self, k=40, **options):
        super().__init__(k=k, **options)
        self.edges = EdgeConv(3, 64, 128)
        self.matrix = nn.Sequential(
            Pooled(128, 1024, 0.2), Unit(1024, 512, 0.2), Unit(512, 256, 0.2), nn.Linear(256, 9)
        )
        nn.init.zeros_(self.matrix[-1].weight)
        nn.init.eye_(self.matrix[-1].bias.view(3, 3))

    def describe(self, x):
        matrices = self.matrix(self.edges(x[..., :3], knn(x[..., :3], self.k)))
        return super().describe(move_xyz(x, matrices.view(-1, 3, 3)))


class ScenePointNet(Trunk):
    before = 1  # layers before the feature T-Net

    def __init__(self, in_channels=3, widths=(64, 128, 1024)):
        super().__init__()
        *inner, last = pairwise([in_channels, *widths])
        self.tnet = TNet(in_channels, 3)
        self.layers = nn.ModuleList(Unit(*sizes, bias=True) for sizes in inner)
        self.feature_tnet = TNet(widths[self.before - 1], widths[self.before - 1])
        self.last = Unit(*last, slope=1, bias=True)

    def outputs(self, x):
        outputs = [move_xyz(x, self.tnet(x))]
        for layer in self.layers[: self.before]:
            outputs.append(layer(outputs[-1]))
        self.matrices = self.feature_tnet(outputs[-1])
        outputs[-1] = outputs[-1] @ self.matrices
        for layer in (*self.layers[self.before :], self.last):
            outputs.append(layer(outputs[-1]))
        return outputs[1:]

    def describe(self, x):
        outputs = self.outputs(x)
        return outputs[-1].max(dim=1).values, outputs[:1]


class PartPointNet(ScenePointNet):
    before = 3

    def __init__(self, in_channels=3, widths=(64, 128, 128, 512, 2048)):
        super().__init__(in_channels, widths)

    def describe(self, x):
        outputs = self.outputs(x)
        return outputs[-1].max(dim=1).values, outputs


ENCODERS = textbook.ENCODERS | {
    "dgcnn-partseg": PartDGCNN,
    "dgcnn-semseg": SceneDGCNN,
    "pointnet-partseg": PartPointNet,
    "pointnet-semseg": ScenePointNet,
}


def _classifier_head(name, classes):
    if name == "dgcnn":
        first, second = Unit(2048, 512, 0.2), Unit(512, 256, 0.2, bias=True)
        return first, nn.Dropout(0.5), second, nn.Dropout(0.5), nn.Linear(256, classes)
    if name == "pointnet":
        return Unit(1024, 512), nn.Dropout(0.5), nn.Linear(512, classes)
    second = nn.Linear(512, 256), nn.Dropout(0.3), nn.BatchNorm1d(256), nn.ReLU()
    return Unit(1024, 512, bias=True), *second, nn.Linear(256, classes)


def classifier(name, classes, **options):
    return nn.Sequential(ENCODERS[name](**options), *_classifier_head(name, classes))


def _segmenter_head(name, classes):
    if name == "dgcnn-partseg":
        hidden = Unit(1280, 256, 0.2), nn.Dropout(0.5), Unit(256, 256, 0.2), nn.Dropout(0.5)
        return *hidden, Unit(256, 128, 0.2), nn.Linear(128, classes, bias=False)
    if name == "dgcnn-semseg":
        hidden = Unit(1216, 512, 0.2), Unit(512, 256, 0.2), nn.Dropout(0.5)
        return *hidden, nn.Linear(256, classes, bias=False)
    widths = (4944, 256, 256, 128) if name == "pointnet-partseg" else (1088, 512, 256, 128)
    return *(Unit(*sizes, bias=True) for sizes in pairwise(widths)), nn.Linear(128, classes)


class Segmenter(nn.Module):
    """The part networks take one of 16 categories."""

    def __init__(self, name, classes, **options):
        super().__init__()
        self.encoder = ENCODERS[name](**options)
        self.category = Unit(16, 64, 0.2) if name == "dgcnn-partseg" else nn.Identity()
        self.head = nn.Sequential(*_segmenter_head(name, classes))

    def describe(self, x, category):
        summary, per_point = self.encoder.describe(x)
        if category is not None:
            one_hot = nn.functional.one_hot(category, 16).to(x.dtype)
            summary = torch.cat([summary, self.category(one_hot)], dim=1)
        return summary, per_point

    def forward(self, x, category=None):
        summary, per_point = self.describe(x, category)
        return self.head(
            torch.cat([summary[:, None].expand(-1, x.shape[1], -1), *per_point], dim=-1)
        )
