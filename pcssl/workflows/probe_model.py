"""A fitted probe as a classifier's model."""

import numpy as np

from pcssl.data import Clouds, DataSet
from pcssl.data.splits import find_families
from pcssl.evaluation.fitted_head import fit_head
from pcssl.evaluation.probe import Features, labels_of
from pcssl.model.description import Description, Labelling, SavedProbe
from pcssl.model.inference import device_of
from pcssl.model.pretrained import Model
from pcssl.model.probe_heads import ProbeClassifier
from pcssl.workflows.provenance import versions
from pcssl.workflows.seen import cloud_keys


def probe_model(
    frozen: Model,
    probe: SavedProbe,
    data: DataSet,
    clouds: Clouds,
    features: Features,
    points: int,
    seed: int,
    variant: str | None,
) -> Model:
    """The encoder of `frozen`, with a head fitted on its `features` of the labelled `clouds`."""
    values, labels = np.unique(labels_of(clouds), return_inverse=True)
    head = fit_head(probe, features, labels, find_families(clouds), seed)
    # The seed stays the encoder's, from which its untrained baseline is drawn.
    origin = frozen.description.origin
    fitted = {"data": data.name, "clouds": len(clouds), "versions": versions()}
    fitted |= {"steps": 0, "settings": {}, "initialized_from": origin}
    description = Description(
        task="classify",
        encoder=frozen.description.encoder,
        probe=probe,
        preprocessing=data.preprocessing.model_copy(update={"points": points}),
        class_names=tuple(str(data.class_name(label)) for label in values),
        labelling=Labelling(variant=variant),
        origin=origin.model_copy(update=fitted),
    )
    head.to(device_of(frozen.encoder))
    network = ProbeClassifier(frozen.encoder, head, description.preprocessing).eval()
    seen = np.union1d(frozen.seen, cloud_keys(clouds, data))
    return Model(frozen.encoder, description, network=network, seen=seen)
