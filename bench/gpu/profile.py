"""Where a whole training step's time goes on a GPU, kernel by kernel."""

import json
import sys

import torch
from torch.autograd import DeviceType
from torch.utils.benchmark import Timer

from bench.inputs import TWO_VIEWS, surfaces
from pcssl.augment.views import ViewMaker
from pcssl.recipes.resolve import resolve
from pcssl.training.feed import Feed
from pcssl.training.replay import Replay
from pcssl.training.step import Step
from pcssl.training.task import Pretraining
from pcssl.workflows.networks import create_networks

PROFILED_STEPS = 5


def training_step(device, **overrides):
    settings = resolve(TWO_VIEWS, {"data": "any", "points": 1024, **overrides})
    stored, views = torch.tensor(surfaces(64, 1024), device=device), settings.views
    maker = ViewMaker(views.easy, views.hard_policy, settings.points, 0, device)
    task = Pretraining(*create_networks(settings), Feed(stored), maker, settings.curriculum)
    step = Step(task.train(), settings)
    step.load(torch.arange(settings.batch_size) % len(stored), 0, 1e-3)
    return step


def profile(step):
    run = Replay(step.run, step.device)
    for _ in range(10):
        run()
    ms = Timer("run()", globals={"run": run}).blocked_autorange(min_run_time=0.2).median * 1e3
    with torch.profiler.profile() as profiler:
        for _ in range(PROFILED_STEPS):
            run()
        torch.cuda.synchronize(step.device)
    kernels = [each for each in profiler.key_averages() if each.device_type == DeviceType.CUDA]
    rows = [
        (round(each.device_time_total / PROFILED_STEPS), each.count // PROFILED_STEPS, each.key)
        for each in kernels
    ]
    return {"ms": ms, "microseconds, launches, kernel": sorted(rows, reverse=True)}


def main(device, method, only, **_):
    for encoder in ("dgcnn", "pointnet"):
        for precision in ("bfloat16", "float32"):
            if only in (case := f"{encoder} step {precision}"):
                given = {
                    "encoder": encoder,
                    "precision": precision,
                    "method": method or "pointsmile",
                }
                step = training_step(torch.device(device), **given)
                print(json.dumps({"case": case, **profile(step)}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
