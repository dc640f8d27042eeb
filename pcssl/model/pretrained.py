"""A trained encoder, with the preprocessing that goes with it, and what it can be asked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from pcssl.data.clouds import Skipped
from pcssl.data.given import Given
from pcssl.data.options import DataOptions
from pcssl.data.reader import Reader, refuse
from pcssl.data.sources import MOST_POINTS
from pcssl.encoders.base import Encoder
from pcssl.encoders.tasks import Classifier, Segmenter
from pcssl.errors import PcsslError
from pcssl.model.classification import Predictions, classified
from pcssl.model.description import Description
from pcssl.model.embedding import Embedded, embedded, joined
from pcssl.model.network import Network
from pcssl.model.search import Neighbors, searched
from pcssl.model.segmentation import PointLabeller, Segmentation

Points = int | Literal["all"] | None


@dataclass(frozen=True, repr=False)
class Model:
    """What `pcssl.load` returns.

    Attributes:
        encoder: the trainable torch module, (B, N, C) -> (B, F). It does no preprocessing.
        description: the architecture, preprocessing, class names and origin.
        method_state: the weights of the pre-training heads.
        network: of a fine-tuned model or a saved probe, the module that gives `.logits`.
        seen: a key for each cloud and group whose labels it was trained on.
    """

    encoder: Encoder
    description: Description
    method_state: dict[str, torch.Tensor] = field(default_factory=dict)
    network: Network | None = None
    seen: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def __repr__(self) -> str:
        about = self.description
        training = about.method.name if about.method else about.task
        return f"Model({about.encoder.name}, {training} on {about.origin.data})"

    def embed(
        self, clouds: Given, points: Points = None, *, up: str | None = None
    ) -> NDArray[np.float32]:
        """Return (B, F) embeddings of files, of a (B, N, C) array or of (N, C) clouds.

        Each is sampled, centred, scaled and turned as the training data was. Its result does not
        depend on the other clouds.

        Args:
            clouds: paths or arrays. An array has xyz, then the channels of the model's features.
                A folder or a stack gives a row for each of its clouds; `stream` names them.
            points: the most to take of each, or "all"; by default the model's own count.
            up: the clouds' up axis, if it is not that of the training data's files.

        Raises:
            PcsslError: for the first file or array that cannot be used.
        """
        return joined(self.stream(clouds, points, up=up), self.encoder.out_features).embeddings

    def stream(
        self,
        clouds: Given,
        points: Points = None,
        *,
        up: str | None = None,
        on_skip: Callable[[Skipped], object] = refuse,
    ) -> Iterator[Embedded]:
        """As `embed`, but a few clouds at a time, with their names.

        `on_skip` gets the name and reason of each file that cannot be used, in place of an error.
        """
        self.description.require_whole_shapes()
        reader = self.reader(points, DataOptions.checked(up=up), on_skip=on_skip)
        return embedded(self.encoder, reader, clouds)

    def search(
        self,
        queries: Given,
        collection: Given,
        top: int = 5,
        *,
        points: Points = None,
        up: str | None = None,
    ) -> list[Neighbors]:
        """Return the `top` shapes of `collection` that are nearest to each query.

        The embeddings of a folder or another data set are cached; those of a list are not.
        """
        self.description.require_whole_shapes()
        reader = self.reader(points, DataOptions.checked(up=up))
        return list(searched(self.encoder, reader, queries, collection, top))

    def predict(
        self, clouds: Given, points: Points = None, *, up: str | None = None
    ) -> Predictions:
        """Return each cloud's class and probabilities. The arguments are those of `embed`."""
        about, network = self.description, self.require_head()
        if not isinstance(network, Classifier):
            raise PcsslError("This model labels points, not clouds. Call its `segment`.")
        reader = self.reader(points, DataOptions.checked(up=up))
        return Predictions.joined(classified(network, about, reader, clouds), about.class_names)

    def segment(
        self,
        clouds: Given,
        category: str | None = None,
        *,
        points: int | None = None,
        up: str | None = None,
        block_size: float | None = None,
    ) -> list[Segmentation]:
        """Return a class for every point of each shape or scan.

        Args:
            clouds: paths or arrays, as for `embed`.
            category: of the shapes, if the model is told it; by default their class folder's.
            points: in one pass through the network; by default as in training.
            up: the clouds' up axis, if it is not that of the training data's files.
            block_size: the side of a block in the units of the scans; by default as in training.
        """
        network = self.require_head()
        if not isinstance(network, Segmenter):
            raise PcsslError("This model classifies whole clouds. Call its `predict`.")
        reader = self.reader(points, DataOptions.checked(up=up))
        labeller = PointLabeller(network, self.description, reader, category, block_size)
        return list(labeller.segmented(clouds))

    def require_head(self) -> Network:
        if self.network is None:
            raise PcsslError(
                "This model is an encoder without a head, so it has no classes. Fit one on your "
                "labels with `pcssl evaluate svm MODEL --data DATA --save FILE`, or `pcssl "
                "finetune`."
            )
        return self.network

    def reader(
        self,
        points: Points = None,
        options: DataOptions | None = None,
        split: str | None = None,
        progress: bool = False,
        on_skip: Callable[[Skipped], object] = refuse,
    ) -> Reader:
        """What turns files, data sets and arrays into this model's input."""
        about, least = self.description, self.encoder.min_points
        options, own = options or DataOptions(), about.preprocessing
        count = own.points if points is None or points == "all" else points
        if not isinstance(count, int | np.integer) or not least <= count <= MOST_POINTS:
            raise PcsslError(
                f"--points is {points!r}. Pass a number from {least} to {MOST_POINTS:,}, or all."
            )
        for name in ("scale", "features", "sampling"):
            if getattr(options, name) not in (None, getattr(own, name)):
                raise PcsslError(
                    f"The model's {name} is {getattr(own, name) or 'none'}, which its file sets. "
                    f"Leave out --{name}."
                )
        if options.up == "none" != own.up and self.network is not None:
            raise PcsslError("The model's head was trained on upright data. Pass --up x, y or z.")
        # A cloud's principal axes are the same whichever way up it is stored.
        if own.frame == "principal":
            options = options.model_copy(update={"up": None})
        chosen = own.model_copy(update={"points": int(count), "up": options.up or own.up})
        return Reader(
            chosen, about.origin.data, least, points == "all", options, split, progress, on_skip
        )
