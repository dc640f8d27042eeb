"""Reading, packing and the cache. A test fails only if the two sides disagree on the result."""

import io
import shutil
import time
from functools import partial

import numpy as np
import pytest
import torch
import trimesh

from bench.data import jobs
from bench.targets import Check
from pcssl import ops

MESHES = 400


@pytest.fixture
def scratch(tmp_path):
    """The caches reach a gigabyte, so they do not wait for pytest's own clean-up."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def report(results, tiny):
    """Adds a row to the closing table: what was compared, its two figures, and the target."""
    if tiny:
        pytest.skip("reading is timed at full size only")
    return partial(results.add_row, "data")


@pytest.fixture
def report_growth(results, report):
    def add(case, large, small):
        slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
        ratios = f"{slower:.1f}x the time, {larger:.1f}x the memory"
        report(case, cost(large), cost(small), ratios, "11x the time at most")
        results.checks.append(Check("ten times", case, slower))

    return add


def off_text(seed):
    """About 400 kB, written as ModelNet's are."""
    mesh = trimesh.creation.torus(30, 10, major_sections=100, minor_sections=66)
    vertices = mesh.vertices + np.random.default_rng(seed).normal(0, 0.1, mesh.vertices.shape)
    text = io.StringIO()
    text.write(f"OFF\n{len(vertices)} {len(mesh.faces)} 0\n")
    np.savetxt(text, vertices, "%.6f")
    np.savetxt(text, mesh.faces, "3 %d %d %d")
    return text.getvalue()


def write_clouds(folder, files, points):
    generator = np.random.default_rng(0)
    for number in range(files):
        path = folder / f"class_{number % 20}" / f"part_{number}.npy"
        if number < 20:
            path.parent.mkdir(parents=True)
        np.save(path, generator.random((points, 3), dtype=np.float32))
    return folder


def seconds(timing):
    return f"{timing.seconds:.2f} s"


def cost(timing):
    return f"{seconds(timing)}, {timing.megabytes:.0f} MB"


def test_packing_off_meshes(scratch, report):
    texts = [off_text(seed) for seed in range(4)]
    (scratch / "meshes").mkdir()
    for number in range(MESHES):
        (scratch / "meshes" / f"{number}.off").write_text(texts[number % len(texts)])
    run = partial(jobs.run, cache=scratch / "cache")
    ours = run(jobs.pack, scratch / "meshes", scratch / "meshes.h5", 1024)
    peer = run(jobs.trimesh_loop, scratch / "meshes")
    assert ours.result == peer.result == MESHES
    case = f"pack {MESHES} OFF meshes of {len(texts[0]) / 1000:.0f} kB; a trimesh loop"
    report(case, seconds(ours), seconds(peer), f"{peer.seconds / ours.seconds:.1f}x as fast", "3x")


def test_many_files(scratch, report, report_growth):
    run = partial(jobs.run, cache=scratch / "cache")
    few, many = (write_clouds(scratch / str(files), files, 256) for files in (5_000, 50_000))
    small, large = (run(jobs.pack, each, scratch / "packed.h5", 2048) for each in (few, many))
    assert (small.result, large.result) == (5_000, 50_000)
    report_growth("pack 50,000 files; 5,000", large, small)

    opened, listed = (run(job, many, repeats=5) for job in (jobs.open_folder, jobs.list_and_stat))
    assert opened.result == listed.result
    ratio = f"{opened.seconds / listed.seconds:.1f}x the time"
    report(
        "open 50,000 cached files; list and stat them",
        seconds(opened),
        seconds(listed),
        ratio,
        "3x at most",
    )


def test_many_points_kept(scratch, report_growth):
    folder = write_clouds(scratch / "clouds", 1_000, 20_480)
    small, large = (
        jobs.run(jobs.pack, folder, scratch / "packed.h5", points, cache=scratch / "cache")
        for points in (2_048, 20_480)
    )
    assert small.result == large.result == 1_000
    report_growth("pack 20,480 points of each of 1,000 files; 2,048", large, small)


def test_many_points_in_a_file(scratch, report_growth):
    folders = [write_clouds(scratch / str(points), 8, points) for points in (500_000, 5_000_000)]
    small, large = (
        jobs.run(jobs.pack, each, scratch / "packed.h5", 2048, cache=scratch / "cache")
        for each in folders
    )
    assert small.result == large.result == 8
    report_growth("pack 8 scans of 5,000,000 points; of 500,000", large, small)


@pytest.mark.parametrize(("clouds", "points"), [(32, 8_192), (1, 262_144)])
def test_farthest_points(report, clouds, points):
    xyz = torch.randn(clouds, points, 3, generator=torch.Generator().manual_seed(0))

    def timed():
        start = time.perf_counter()
        chosen = ops.farthest_points(xyz, 1024)
        return time.perf_counter() - start, chosen

    ours, chosen = min((timed() for _ in range(5)), key=lambda each: each[0])
    with ops.use_backend("reference"):
        peer, expected = timed()
    assert chosen.equal(expected)
    case = f"1,024 farthest points of {clouds} x {points:,}; the PyTorch reference"
    report(case, f"{ours * 1e3:.0f} ms", f"{peer * 1e3:.0f} ms", f"{peer / ours:.0f}x as fast", "")
