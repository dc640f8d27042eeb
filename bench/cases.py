"""The sizes at which each workload is timed, and against which peers."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    workload: str
    size: dict
    sides: tuple[str, ...] = ("pcssl", "textbook")
    # The arithmetic of a run in GFLOP, where the floor is reported.
    gigaflop: float | None = None
    # How far the digests of the float32 sides may differ.
    tolerance: float = 1e-3


def tiny(size):
    """The same work at a size that takes no time."""
    small = {"clouds": 2, "points": 48, "features": 8}
    return {name: small.get(name, value) for name, value in size.items()}


def step(encoder, clouds, points, per_cloud=None, sides=("pcssl", "textbook")):
    size = {"encoder": encoder, "clouds": clouds, "points": points}
    return Case(
        f"{encoder} step {clouds}x{points}", "step", size, sides, per_cloud and per_cloud * clouds
    )


def segmentation_step(encoder, clouds, points):
    size = {"encoder": encoder, "clouds": clouds, "points": points}
    # The sides draw different dropout masks.
    return Case(f"{encoder} step {clouds}x{points}", "segmentation_step", size, tolerance=2e-2)


def knn(clouds, points, channels, k=20, repeated=0.0):
    name = f"knn {clouds}x{points} C={channels} k={k}" + (" repeated" if repeated else "")
    size = {"clouds": clouds, "points": points, "channels": channels, "k": k, "repeated": repeated}
    return Case(name, "knn", size)


def layer(workload, clouds, points, inputs, outputs, **options):
    name = " ".join([workload, *options.values(), f"{clouds}x{points} {inputs}>{outputs}"])
    size = {"clouds": clouds, "points": points, "inputs": inputs, "outputs": outputs, **options}
    return Case(name, workload, size)


def moments(samples, features, *peers):
    size = {"samples": samples, "features": features}
    return Case(f"mixed_moments B={samples} D={features}", "mixed_moments", size, ("pcssl", *peers))


def views(clouds, points):
    size = {"clouds": clouds, "points": points}
    return Case(f"views {clouds}x{points}", "views", size, ("pcssl", "reference"))


_WITH_BFLOAT16 = ("pcssl", "pcssl-bfloat16", "textbook")
_PRODUCT = {"rows": 6144, "depth": 1024, "columns": 512}
PRODUCT = Case(
    "float32 product", "product", _PRODUCT, ("pcssl", "torch.mm"), 6144 * 1024 * 512 * 2e-9
)

CASES = [
    PRODUCT,
    step("dgcnn", 16, 1024, 4.3, _WITH_BFLOAT16),
    step("dgcnn", 128, 256),
    step("dgcnn", 3, 2500),
    step("pointnet", 32, 1024, 0.45, _WITH_BFLOAT16),
    step("pointnet", 128, 256),
    step("pointnet", 3, 2500),
    step("pointnet-tnet", 32, 1024),
    segmentation_step("dgcnn-partseg", 8, 2048),
    segmentation_step("dgcnn-semseg", 8, 4096),
    *(knn(16, 1024, channels, 20, share) for channels in (3, 64, 128) for share in (0.0, 0.875)),
    knn(8, 2048, 64, 40),
    knn(64, 100, 6, 5),
    knn(1, 20000, 3),
    layer("edge_conv", 16, 1024, 3, 64),
    layer("edge_conv", 16, 1024, 128, 256),
    layer("edge_conv", 1, 3001, 50, 90),
    layer("edge_block", 8, 2048, 64, 64),
    layer("linear_norm", 32, 1024, 64, 128),
    layer("linear_norm", 128, 1, 2048, 512),
    layer("pooled_linear", 32, 1024, 128, 1024, pooling="max"),
    layer("pooled_linear", 1, 3001, 50, 300, pooling="max"),
    layer("pooled_linear", 16, 1024, 512, 1024, pooling="max-mean"),
    layer("pooled_linear", 1, 3001, 50, 300, pooling="max-mean"),
    moments(32, 512, "textbook", "pair form"),
    moments(64, 512, "pair form"),
    moments(250, 2000, "pair form"),
    views(32, 1024),
    views(128, 256),
]
