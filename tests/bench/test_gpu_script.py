import json
import subprocess
import sys

from tests.native.builds import ROOT


def run_script(*arguments):
    command = [sys.executable, "-m", "bench.gpu", "--device", "cpu", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_part_runs_alone_and_its_result_is_never_overwritten(tmp_path):
    out = tmp_path / "result.json"
    assert run_script("time", "--only", "edge_conv", "--out", out).returncode == 0
    written = out.read_text()
    (part,) = json.loads(written)["parts"].values()
    ours, peer = part["measurements"][-2:]
    assert abs(ours["digest"] / peer["digest"] - 1) < 1e-4
    assert peer["speed_up"] == peer["ms"] / ours["ms"]

    assert "exists" in run_script("time", "--out", out).stderr
    assert out.read_text() == written
