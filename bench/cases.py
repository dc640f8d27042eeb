"""The sizes at which each workload is timed, and against which peers.

Compiling a peer takes from 5 s for a layer to a minute for a network, so one size of each has them.
A case's sides are all in memory at once, and its size keeps them within about 16 GB.
"""

from typing import NamedTuple

_EAGER = ("pcssl", "textbook", "algebra")
_COMPILED = ("textbook-compiled", "algebra-compiled")
_ALL = (*_EAGER, *_COMPILED)
_ROUNDED = (*_EAGER, "pcssl-bfloat16")
_SEARCHES = ("pcssl", "textbook", "faiss", "scipy")
_MOST_REPEATED = 0.875


class Case(NamedTuple):
    name: str
    workload: str
    size: dict
    sides: tuple[str, ...] = ("pcssl", "textbook")
    # The row of targets.py that its ratio to the textbook counts for.
    row: str | None = None
    # The sides whose memory is measured, which takes two more runs.
    weighed: tuple[str, ...] = ("pcssl",)
    avx2: bool = False
    # How far the digests of the float32 sides may differ.
    tolerance: float = 1e-3


def tiny(size):
    """The same work at a size that takes no time."""
    small = {"clouds": 2, "points": 72, "width": 8, "rows": 64}
    return {name: small.get(name, value) for name, value in size.items()}


def shrunk(case):
    """A mean over few values is less sure, so the sides get more room."""
    return case._replace(size=tiny(case.size), tolerance=10 * case.tolerance)


def _suffix(k=None, repeated=0.0):
    return (f" k={k}" if k else "") + " repeated" * bool(repeated)


def step(encoder, clouds, points, sides=_EAGER, row=None, **options):
    size = {"encoder": encoder, "clouds": clouds, "points": points, **options}
    return Case(f"{encoder} step {clouds}x{points}{_suffix(**options)}", "step", size, sides, row)


def segmentation_step(encoder, clouds, points, sides, row=None):
    # The sides draw different dropout masks.
    case = step(encoder, clouds, points, sides, row)
    return case._replace(workload="segmentation_step", tolerance=2e-2)


def knn(clouds, points, channels, k=20, repeated=0.0, sides=_SEARCHES):
    size = {"clouds": clouds, "points": points, "channels": channels, "k": k, "repeated": repeated}
    return Case(f"knn {clouds}x{points} C={channels}{_suffix(k, repeated)}", "knn", size, sides)


def layer(workload, clouds, points, inputs, outputs, sides=("pcssl", "textbook"), **options):
    name = " ".join([workload, *options.values(), f"{clouds}x{points} {inputs}>{outputs}"])
    size = {"clouds": clouds, "points": points, "inputs": inputs, "outputs": outputs, **options}
    return Case(name, workload, size, sides)


def moments(samples, width, *peers):
    size = {"samples": samples, "width": width}
    return Case(f"mixed_moments B={samples} D={width}", "mixed_moments", size, ("pcssl", *peers))


def views(clouds, points):
    size = {"clouds": clouds, "points": points}
    return Case(f"views {clouds}x{points}", "views", size, ("pcssl", "reference"))


def _weighed(case):
    return case._replace(weighed=("pcssl", "textbook"))


def on_avx2(case):
    return case._replace(name=f"{case.name} avx2", avx2=True)


PRODUCT = Case(
    "float32 product",
    "product",
    {"rows": 6144, "depth": 1024, "columns": 512},
    ("pcssl", "torch.mm", "convolution", "numpy"),
    weighed=(),
)

_STEPS = [
    _weighed(step("dgcnn", 16, 1024, (*_ROUNDED, *_COMPILED), "dgcnn")),
    _weighed(step("pointnet", 32, 1024, (*_ROUNDED, *_COMPILED), "pointnet")),
    step("pointnet-tnet", 32, 1024),
    segmentation_step("dgcnn-partseg", 4, 2048, (*_EAGER, "algebra-compiled"), "segmentation"),
    segmentation_step("dgcnn-semseg", 4, 4096, (*_EAGER, "algebra-compiled"), "segmentation"),
    segmentation_step("pointnet-partseg", 4, 2048, _EAGER),
    segmentation_step("pointnet-semseg", 4, 4096, _EAGER),
    *(
        on_avx2(step(encoder, clouds, 1024, ("pcssl", "textbook"), "avx2"))
        for encoder, clouds in (("dgcnn", 16), ("pointnet", 32))
    ),
]
# The textbook's DGCNN would need 40 GB for the distances of 100,000 points.
_UNTUNED = [
    step("dgcnn", 256, 64, row="dgcnn untuned"),
    step("dgcnn", 37, 333, row="dgcnn untuned", k=5),
    step("dgcnn", 5, 777, row="dgcnn untuned", k=64),
    step("dgcnn", 7, 1500, row="dgcnn untuned", repeated=_MOST_REPEATED),
    step("dgcnn", 3, 2500, (*_EAGER, "pyg"), "dgcnn untuned"),
    step("dgcnn", 1, 10_007, row="dgcnn untuned"),
    step("pointnet", 256, 64, row="pointnet untuned"),
    step("pointnet", 37, 333, row="pointnet untuned"),
    step("pointnet", 7, 1500, row="pointnet untuned", repeated=_MOST_REPEATED),
    step("pointnet", 3, 2500, row="pointnet untuned"),
    step("pointnet", 1, 100_000, row="pointnet untuned"),
]
_OPERATORS = [
    knn(16, 1024, 3),
    _weighed(knn(16, 1024, 64, sides=(*_SEARCHES, "textbook-compiled"))),
    knn(16, 1024, 128),
    *(knn(16, 1024, channels, repeated=_MOST_REPEATED) for channels in (3, 64)),
    knn(8, 2048, 64, k=40),
    knn(5, 777, 64, k=64),
    knn(256, 64, 6, k=5),
    knn(1, 20_000, 3),
    knn(1, 100_000, 3, sides=("pcssl", "scipy")),
    layer("edge_conv", 16, 1024, 3, 64, (*_EAGER, "pyg")),
    _weighed(layer("edge_conv", 16, 1024, 128, 256, (*_EAGER, "pyg", *_COMPILED, "pyg-compiled"))),
    layer("edge_conv", 1, 3001, 50, 90, (*_EAGER, "pyg")),
    _weighed(layer("edge_block", 8, 2048, 64, 64, (*_EAGER, "pyg", *_COMPILED))),
    _weighed(layer("linear_norm", 32, 1024, 64, 128, _ALL)),
    layer("linear_norm", 1, 128, 2048, 512, _EAGER),  # as in a head
    _weighed(layer("pooled_linear", 32, 1024, 128, 1024, _ALL, pooling="max")),
    layer("pooled_linear", 1, 3001, 50, 300, _EAGER, pooling="max"),
    _weighed(layer("pooled_linear", 16, 1024, 512, 1024, _ALL, pooling="max-mean")),
    layer("pooled_linear", 1, 3001, 50, 300, _EAGER, pooling="max-mean"),
    _weighed(moments(32, 512, "textbook", "pair form")),
    moments(64, 512, "pair form", "pair form-compiled"),
    moments(250, 2000, "pair form"),
    views(32, 1024),
    views(128, 256),
]
GROUPS = {"steps": _STEPS, "untuned": _UNTUNED, "operators": _OPERATORS}
