"""Turns measurements into the closing table."""

from typing import NamedTuple

from bench.cases import CASES, PRODUCT


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    digest: float


def _comparisons(measurements):
    yield "| case | peer | pcssl ms | peer ms | speed-up | pcssl MB | peer MB | less memory |"
    yield "|---|---|--:|--:|--:|--:|--:|--:|"
    for name, sides in measurements.items():
        ours = sides.get("pcssl")
        for side, peer in sides.items():
            if ours is None or side.startswith("pcssl"):
                continue
            # Below a few MB, growth is the allocator's noise.
            saving = f"{peer.megabytes / ours.megabytes:.1f}x" if ours.megabytes >= 4 else ""
            yield (
                f"| {name} | {side} | {ours.seconds * 1e3:.2f} | {peer.seconds * 1e3:.2f} "
                f"| {peer.seconds / ours.seconds:.1f}x | {ours.megabytes:.0f} "
                f"| {peer.megabytes:.0f} | {saving} |"
            )


def _among_our_own(measurements):
    ours = {
        name: sides["pcssl"].seconds for name, sides in measurements.items() if "pcssl" in sides
    }
    products = [side.seconds for side in measurements.get(PRODUCT.name, {}).values()]
    if products:
        rate = PRODUCT.gigaflop / min(products)
        yield f"- best float32 product: {rate:.0f} GFLOP/s"
    for case in (case for case in CASES if case.name in ours):
        name, seconds = case.name, ours[case.name]
        if products and case.gigaflop and case is not PRODUCT:
            yield f"- {name}: {seconds * rate / case.gigaflop:.2f}x its arithmetic at that rate"
        if rounded := measurements[name].get("pcssl-bfloat16"):
            yield f"- {name}: a further {seconds / rounded.seconds:.2f}x in bfloat16"
        if name.endswith(" repeated") and (usual := ours.get(name.removesuffix(" repeated"))):
            yield f"- {name}: {seconds / usual:.2f}x its time on distinct points"
        if case.workload == "views" and (step := ours.get(name.replace("views", "pointnet step"))):
            yield f"- {name}: {seconds / step:.1%} of a PointNet step"


def table(measurements):
    """Markdown lines, from {case name: {side: Measurement}}."""
    return [*_comparisons(measurements), "", *_among_our_own(measurements)]
