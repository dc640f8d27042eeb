"""Networks from clouds (B, N, C) to features (B, F), by name."""

from typing import TYPE_CHECKING, Any

from pcssl.registry import Registry

if TYPE_CHECKING:
    from pcssl.encoders.base import Encoder

ENCODERS = Registry(
    "encoder",
    {
        "dgcnn": "pcssl.encoders.dgcnn:DGCNN",
        "pointnet": "pcssl.encoders.pointnet:PointNet",
        "pointnet-tnet": "pcssl.encoders.pointnet:AlignedPointNet",
        "dgcnn-partseg": "pcssl.encoders.dgcnn_segmentation:PartDGCNN",
        "dgcnn-semseg": "pcssl.encoders.dgcnn_segmentation:SceneDGCNN",
        "pointnet-partseg": "pcssl.encoders.pointnet_segmentation:PartPointNet",
        "pointnet-semseg": "pcssl.encoders.pointnet_segmentation:ScenePointNet",
    },
)
# Those that give features for each point.
TRUNKS = tuple(name for name in ENCODERS.names if name.endswith("seg"))


def create(name: str, **options: Any) -> "Encoder":
    """A newly initialised encoder. pcssl.encoders.options lists each one's options."""
    from pcssl.encoders.options import resolve_options

    encoder: Encoder = ENCODERS.load(name)(resolve_options(name, options))
    return encoder
