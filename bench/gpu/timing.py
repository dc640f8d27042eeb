"""Times pcssl beside its peers on a GPU. Sides that must be compiled come last.

Every side is replayed as a CUDA graph, and in float32 none may use TensorFloat-32.
"""

import json
import sys
import time
from importlib.util import find_spec

import torch
from torch.utils.benchmark import Timer

from bench import cases, workloads
from pcssl import ops
from pcssl.training.replay import Replay

STEP_SIDES = ("pcssl", "textbook", "textbook-compiled")
ROUNDED_SIDES = tuple(f"{side}-bfloat16" for side in STEP_SIDES)
KNN_SIDES = ("pcssl", "textbook", *["flashlib"] * bool(find_spec("flashlib")))
ENCODERS = ("dgcnn", "pointnet")


def step(encoder, clouds, points, sides):
    case = cases.step(encoder, clouds, points, sides=sides)
    return case._replace(name=f"{case.name} {'bfloat16' if sides is ROUNDED_SIDES else 'float32'}")


CASES = [
    *(cases.knn(128, 1024, channels)._replace(sides=KNN_SIDES) for channels in (3, 64, 128)),
    cases.knn(128, 1024, 64, repeated=0.875)._replace(sides=KNN_SIDES),
    cases.layer("edge_conv", 128, 1024, 128, 256),
    cases.layer("edge_block", 32, 2048, 64, 64),
    cases.layer("pooled_linear", 128, 1024, 128, 1024, pooling="max"),
    cases.layer("pooled_linear", 128, 1024, 512, 1024, pooling="max-mean"),
    cases.moments(64, 512, "pair form"),
    cases.views(128, 1024)._replace(sides=("pcssl",)),  # the reference cannot be a graph
    *(
        step(encoder, clouds, points, sides)
        for clouds, points in ((128, 1024), (40, 2500), (300, 333))
        for sides in (ROUNDED_SIDES, STEP_SIDES)
        for encoder in ENCODERS
    ),
]


def measure(case, side, device):
    on_gpu = device.type == "cuda"
    size = case.size if on_gpu else cases.tiny(case.size)
    torch.manual_seed(0)
    torch.compiler.reset()
    with device:
        work = getattr(workloads, case.workload)(side, **size)
    result = work.run()
    found = {"digest": work.digest(result).item()}
    if work.recall:
        found["recall"] = work.recall(result).item()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work.run()
        found["megabytes"] = (torch.cuda.max_memory_allocated(device) - before) / 2**20
    run = Replay(work.run, device) if on_gpu else work.run
    for _ in range(5):
        run()
    timer = Timer("run()", globals={"run": run})  # it waits for the GPU
    return found | {"ms": timer.blocked_autorange(min_run_time=0.3).median * 1e3}


def main(device, only, seconds, **_):
    device, deadline = torch.device(device), time.monotonic() + 0.8 * seconds
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    torch.backends.cudnn.benchmark = True
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    print(
        json.dumps(
            {"device": name, "backend": ops.backend_name(device), "torch": torch.__version__}
        )
    )
    jobs = [(case, side) for case in CASES if only in case.name for side in case.sides]
    ours = {}
    for case, side in sorted(jobs, key=lambda job: "compiled" in job[1]):
        try:
            found = (
                measure(case, side, device)
                if time.monotonic() < deadline
                else {"skipped": "no time left"}
            )
        except Exception as error:  # a peer that fails must not cost the other results
            found = {"failed": f"{type(error).__name__}: {error}"[:500]}
        if side == case.sides[0]:
            ours[case.name] = found
        elif "ms" in found and "ms" in ours[case.name]:
            found["speed_up"] = found["ms"] / ours[case.name]["ms"]
        print(json.dumps({"case": case.name, "side": side, **found}))
    return any("failed" in found for found in ours.values())


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
