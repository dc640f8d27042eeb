"""Embeddings that do not depend on a shape's pose, for shapes with no upright."""

import torch
from torch import Tensor, nn

from pcssl.data.preprocessing import Preprocessing
from pcssl.encoders.base import Encoder

# The rotations that keep each principal axis in its place, as the signs of x, y and z.
HALF_TURNS = (1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)


def embed_batch(encoder: Encoder, clouds: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Preprocessed (B, N, C) clouds to (B, F) embeddings.

    Which way a principal axis points can change with the sample, so clouds in that frame get the
    mean of the features of all four ways.
    """
    if preprocessing.frame != "principal":
        features: Tensor = encoder(clouds)
        return features
    vectors = 1 + ("normals" in preprocessing.features)
    others = (1,) * (encoder.in_channels - 3 * vectors)
    signs = clouds.new_tensor([turn * vectors + others for turn in HALF_TURNS])
    turned = signs[:, None, None] * clouds
    # One turn at a time needs less memory, but would put four encoders into an exported graph.
    passes = [turned.flatten(0, 1)] if torch.compiler.is_exporting() else turned.unbind()
    features = torch.cat([encoder(each) for each in passes]).unflatten(0, (len(signs), -1))
    return features.mean(dim=0)


class Embedder(nn.Module):
    """`embed_batch` as a module, for what takes an encoder."""

    def __init__(self, encoder: Encoder, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.encoder, self.preprocessing = encoder, preprocessing
        self.min_points, self.out_features = encoder.min_points, encoder.out_features

    def forward(self, clouds: Tensor) -> Tensor:
        return embed_batch(self.encoder, clouds, self.preprocessing)
