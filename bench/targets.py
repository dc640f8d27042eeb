"""The targets, and the two rules under which they are judged.

A ratio to the textbook is halved on a processor without AVX-512, and a target of speed is met
within 1.25x of the floor: the time of the work's arithmetic at the machine's best rate.
"""

from typing import NamedTuple

NEAR_THE_FLOOR = 1.25


class Target(NamedTuple):
    title: str
    bound: float
    text: str  # round a figure
    at_most: bool = False
    of_textbook: bool = False


def _faster(title, bound):
    return Target(title, bound, "{}x the textbook", of_textbook=True)


def _at_most(title, bound, text):
    return Target(title, bound, text, at_most=True)


TARGETS = {
    "dgcnn": _faster("DGCNN step, 1,024 points", 13),
    "dgcnn memory": Target("Its memory", 10, "1/{} of the textbook's"),
    "dgcnn floor": _at_most("Its arithmetic", NEAR_THE_FLOOR, "{}x the floor"),
    "pointnet": _faster("PointNet step", 5),
    "dgcnn untuned": _faster("DGCNN at sizes not tuned to", 11.5),
    "pointnet untuned": _faster("PointNet at sizes not tuned to", 4),
    "segmentation": _faster("DGCNN segmentation steps", 10),
    "bfloat16": Target("DGCNN step in bfloat16", 1.6, "a further {}x"),
    "bfloat16 score": _at_most("Its probe score", 2, "{} standard errors from float32's"),
    "operator peers": Target("Each operator", 2, "{}x the fastest peer"),
    "step peers": Target("Each whole step", 2, "{}x the fastest peer"),
    "avx2": _at_most("Steps on AVX2 alone", NEAR_THE_FLOOR, "{}x AVX2's floor"),
    "epoch": _at_most("An epoch within a run of the CLI", 1.2, "{}x its encoder passes"),
    "whole run": _at_most("A whole command of one epoch", 1.2, "{}x its encoder passes"),
    "svm": Target("The SVM after DGCNN's features", 3, "{}x as fast as `SVC`"),
    "svm predictions": _at_most("Its predictions", 0, "{} differ"),
    "ten times": _at_most("Ten times the clouds, or the files", 11, "{}x the time"),
    "embedding": _faster("Embedding with DGCNN", 8),
    "large cloud": _at_most("Embedding 100,000 points whole", 2, "{} GB"),
}


class Check(NamedTuple):
    """One figure for a row of TARGETS. `floor` is pcssl's time as a multiple of its floor."""

    row: str
    subject: str
    value: float
    floor: float | None = None


def bound_of(target, avx512):
    return target.bound / 2 if target.of_textbook and not avx512 else target.bound


def verdict(check, avx512):
    target = TARGETS[check.row]
    bound = bound_of(target, avx512)
    if check.value <= bound if target.at_most else check.value >= bound:
        return "met"
    return "met by the floor" if check.floor and check.floor <= NEAR_THE_FLOOR else "short"


def checks_of(case, found, floor):
    """What a contest of steps or operators says of the targets."""
    ours = found["pcssl"]
    peers = {side: each.seconds for side, each in found.items() if not side.startswith("pcssl")}
    if case.avx2:
        yield Check(case.row, case.name, floor)
        return
    fastest = min(peers, key=peers.get)
    row = "step peers" if case.workload.endswith("step") else "operator peers"
    yield Check(row, f"{case.name}, {fastest}", peers[fastest] / ours.seconds, floor)
    if case.row:
        yield Check(case.row, case.name, peers["textbook"] / ours.seconds, floor)
    if case.row == "dgcnn":
        yield Check("dgcnn memory", case.name, found["textbook"].megabytes / max(ours.megabytes, 1))
        yield Check("dgcnn floor", case.name, floor)
        if rounded := found.get("pcssl-bfloat16"):
            yield Check("bfloat16", case.name, ours.seconds / rounded.seconds)
