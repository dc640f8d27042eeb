"""Building the encoder and the task head that a description names."""

from pcssl import encoders
from pcssl.encoders.base import Encoder, Trunk
from pcssl.encoders.tasks import CLASSIFIER_HEADS, SEGMENTER_HEADS, Classifier, HeadShape, Segmenter
from pcssl.model.description import Description
from pcssl.model.placement import seeded_weights
from pcssl.model.probe_heads import ProbeClassifier, create_head

Network = Classifier | Segmenter


def create_network(
    description: Description, dropout: float | None = None
) -> tuple[Encoder, Network | None]:
    """A new encoder, and the network round it if the task has a head.

    The weights are drawn from the origin's seed. `dropout` replaces the head's published rate.
    """
    name, classes = description.encoder.name, len(description.class_names)
    with seeded_weights(description.origin.seed):
        encoder = encoders.create(name, **description.encoder.options)
        if description.task == "pretrain":
            return encoder, None
        if description.probe:
            head = create_head(description.probe, encoder.out_features, classes)
            return encoder, ProbeClassifier(encoder, head, description.preprocessing)
        if description.task == "classify":
            return encoder, Classifier(encoder, classes, _dropping(CLASSIFIER_HEADS[name], dropout))
        shape = _dropping(SEGMENTER_HEADS[name], dropout)
        assert isinstance(encoder, Trunk)
        return encoder, Segmenter(encoder, classes, shape, len(description.categories))


def _dropping(shape: HeadShape, rate: float | None) -> HeadShape:
    """A head that was published without dropout gets it after every hidden layer."""
    if rate is None:
        return shape
    everywhere = not any(layer.dropout for layer in shape.hidden)
    hidden = (h._replace(dropout=rate) if h.dropout or everywhere else h for h in shape.hidden)
    return shape._replace(hidden=tuple(hidden))
