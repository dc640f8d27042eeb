"""Builds, checks and times the CUDA path on a bare GPU machine, with no network.

    python -m bench.gpu [PART ...] [--wheels FOLDER] [--out result.json]

Each part runs in a process of its own, within its share of the time, and the result is written
after every one. This file imports only the standard library: the rest may not be installed yet.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
SITE = ROOT / "build" / "gpu"
PIP = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--upgrade"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
# What the parts need that an image with torch and scikit-learn often lacks.
OFTEN_MISSING = ("pydantic", "pydantic_core", "tomli_w", "platformdirs", "trimesh", "pooch")
# Weights by which the parts that are left share the time that is left.
PARTS = {
    "build": 90,
    "test": 80,
    "memcheck": 50,
    "racecheck": 60,
    "train": 50,
    "profile": 30,
    "time": 240,
}


def build(options, seconds):
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    if "TORCH_CUDA_ARCH_LIST" not in os.environ:
        capabilities = set(subprocess.check_output(query, text=True).split())
        os.environ["TORCH_CUDA_ARCH_LIST"] = " ".join(sorted(capabilities))
    wheels = sorted(options.wheels.glob("*.whl")) if options.wheels else []
    carried = {wheel.name.partition("-")[0].lower() for wheel in wheels}
    if missing := [name for name in OFTEN_MISSING if not find_spec(name) and name not in carried]:
        raise OSError(f"{' '.join(missing)} must be installed, or lie as wheels in --wheels")
    return [*PIP, "--no-build-isolation", "--target", SITE, ROOT, *wheels]


def test(options, seconds):
    # tests/ops skips the GPU if it has no kernels, but doctor's test then fails.
    return [*PYTEST, "tests/ops", "tests/training", "tests/diagnosis", "-k", "gpu or healthy"]


def sanitizer(tool):
    def command(options, seconds):
        # With torch's cache, an overrun would land in another tensor and go unseen.
        check = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--tool", tool]
        only_ours = ["--kernel-name", "kns=pcssl", "--error-exitcode", "1"]
        return [*check, *only_ours, sys.executable, "-m", "pcssl", "doctor"]

    return command


def measurement(module):
    def command(options, seconds):
        settings = vars(options) | {"seconds": seconds}
        return [sys.executable, "-m", f"bench.gpu.{module}", json.dumps(settings, default=str)]

    return command


COMMANDS = {
    "build": build,
    "test": test,
    "memcheck": sanitizer("memcheck"),
    "racecheck": sanitizer("racecheck"),
    "train": measurement("training"),
    "profile": measurement("profile"),
    "time": measurement("timing"),
}


def run_part(part, options, seconds):
    """A part prints its measurements as JSON lines, so that a time-out loses only the last."""
    start = time.monotonic()
    paths = [str(SITE), *filter(None, [os.environ.get("PYTHONPATH")])]
    try:
        done = subprocess.run(
            ["timeout", "--kill-after=5", str(seconds), *COMMANDS[part](options, seconds)],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        return {"status": "failed", "output": str(error)}
    lines = done.stdout.splitlines()
    return {
        "status": {0: "passed", 124: "timed out"}.get(done.returncode, "failed"),
        "seconds": round(time.monotonic() - start, 1),
        "measurements": [json.loads(line) for line in lines if line.startswith('{"')],
        "output": "\n".join(line for line in lines if not line.startswith('{"'))[-8000:],
    }


def main():
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, help="default: a new gpu-TIME.json")
    parser.add_argument("--wheels", type=Path, help="dependencies that the machine lacks")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all parts together")
    parser.add_argument("--data", default="demo", help="for train; real data is also scored")
    parser.add_argument("--epochs", type=int, default=10, help="for train")
    parser.add_argument(
        "--method", help="by default, train takes each method and profile takes pointsmile"
    )
    parser.add_argument(
        "--only", default="", help="for profile and time: cases whose name holds this"
    )
    parser.add_argument(
        "--device", default="cuda", help="cpu tries out train and time, scaled down"
    )
    options = parser.parse_args()
    out = options.out or Path(time.strftime("gpu-%Y%m%d-%H%M%S.json"))
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    if out.exists():
        parser.error(f"{out} exists; choose another --out")
    options.wheels = options.wheels and options.wheels.resolve()
    options.data = options.data if options.data == "demo" else Path(options.data).resolve()

    waiting = [part for part in PARTS if part in (options.parts or PARTS)]
    deadline, results = time.monotonic() + 60 * options.minutes, {}
    while waiting:
        share = PARTS[waiting[0]] / sum(PARTS[part] for part in waiting)
        part = waiting.pop(0)
        # Nothing can run without the build, so it may take all the time there is.
        seconds = max(1, int((deadline - time.monotonic()) * (1 if part == "build" else share)))
        result = results[part] = run_part(part, options, seconds)
        out.write_text(json.dumps({"format_version": 1, "parts": results}, indent=1))
        print(f"== {part}: {result['status']}", flush=True)
        print(*result.get("measurements", ()), result["output"][-1500:], sep="\n", flush=True)
        if part == "build" and result["status"] != "passed":
            break
    print(f"Wrote {out}")
    return int(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
