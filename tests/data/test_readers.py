import csv
import struct
import sys

import h5py
import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from pcssl import PcsslError, read_points
from pcssl.data.single import read_shape
from tests.fixtures.benchmarks import real_data
from tests.fixtures.shapes import (
    CLOUD_SUFFIXES,
    MESH_SUFFIXES,
    cloud,
    polygon_file,
    write_box,
    write_cloud,
    write_las,
)

XYZ = cloud()


def area(shape):
    return trimesh.Trimesh(shape.xyz, shape.triangles, process=False).area


def test_every_real_file_gives_the_manifests_count_and_box():
    folder = real_data("formats")
    with (folder / "manifest.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert rows
    for row in rows:
        if len(row["bbox_min"].split()) != 3 or "RAGGED" in row["notes"]:
            with pytest.raises(PcsslError, match=row["file"]):
                read_points(folder / row["file"])
            continue
        xyz = read_points(folder / row["file"])[:, :3]
        box = np.array([row["bbox_min"].split(), row["bbox_max"].split()], dtype=float)
        assert len(xyz) == int(row["finite_points"]), row["file"]
        np.testing.assert_allclose(
            [xyz.min(0), xyz.max(0)],
            box,
            atol=1e-6 * np.ptp(box, axis=0).max(),
            rtol=1e-10,
            err_msg=row["file"],
        )


@pytest.mark.parametrize("suffix", CLOUD_SUFFIXES)
def test_a_cloud_comes_back_exactly_in_any_letter_case(tmp_path, suffix):
    path = write_cloud(tmp_path / f"a{suffix}", XYZ).rename(tmp_path / f"A{suffix.upper()}")
    points = read_points(str(path))
    assert points.dtype == np.float64
    np.testing.assert_array_equal(points[:, :3], XYZ)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_a_mesh_keeps_its_vertices_and_its_area(tmp_path, suffix):
    shape = read_shape(write_box(tmp_path / f"box{suffix}"))
    assert len(shape.xyz) == (36 if suffix == ".stl" else 8)
    assert area(shape) == pytest.approx(22)


@pytest.mark.parametrize(
    ("form", "order"), [(".off", "<"), (".obj", "<"), (".ply", "<"), (".bin", "<"), (".bin", ">")]
)
@given(st.lists(st.integers(3, 12), min_size=1, max_size=4), st.integers(0, 99))
def test_mixed_and_concave_faces_cover_their_own_area(tmp_path, form, order, sizes, seed):
    generator, vertices, faces, expected = np.random.default_rng(seed), [], [], 0
    for size in sizes:
        angles = np.linspace(0, 2 * np.pi, size, endpoint=False)
        x, y = generator.uniform(0.1, 1, size) * [np.cos(angles), np.sin(angles)]
        expected += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        faces.append(range(len(vertices), len(vertices) + size))
        vertices += list(np.c_[x, y, 0 * x] @ np.linalg.qr(generator.normal(size=(3, 3)))[0])
    path = tmp_path / f"mesh{form.replace('.bin', '.ply')}"
    path.write_bytes(polygon_file(form, vertices, faces, order))
    shape = read_shape(path)
    np.testing.assert_array_equal(shape.xyz, vertices)
    assert area(shape) == pytest.approx(expected)


def test_obj_counts_back_from_the_vertices_so_far(tmp_path):
    part = "o part\nv 0 0 {0}\nv 1 0 {0}\nvt 0 0\nv 0 1 {0}\nf -3/1 -2/1 \\\n-1/1\n"
    (tmp_path / "a.obj").write_text(part.format(0) + part.format(5) + "v 9 9 9")
    shape = read_shape(tmp_path / "a.obj")
    assert (len(shape.xyz), shape.triangles.tolist()) == (7, [[0, 1, 2], [3, 4, 5]])


def test_off_faces_beyond_the_count_are_read_with_a_warning(tmp_path, caplog):
    (tmp_path / "a.off").write_text("OFF 4 1 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n3 0 1 2\n3 0 2 3")
    assert area(read_shape(tmp_path / "a.off")) == 1
    assert "says it has 1 faces, but has 2" in caplog.text


def test_ply_strips_become_triangles_that_face_one_way(tmp_path):
    text = polygon_file(
        ".ply", [(x, y, 0) for x in range(4) for y in (0, 1)], [[0, 1, 2, 3, -1, 4, 5, 6, 7]]
    )
    (tmp_path / "a.ply").write_bytes(text.replace(b"element face", b"element tristrips"))
    shape = read_shape(tmp_path / "a.ply")
    assert area(shape) == 2
    assert trimesh.Trimesh(shape.xyz, shape.triangles).face_normals[:, 2].tolist() == [-1] * 4


def test_glb_places_every_instance(tmp_path):
    scene, box = trimesh.Scene(), trimesh.creation.box()
    scene.add_geometry(box, geom_name="box")
    scene.graph.update(
        "copy",
        geometry="box",
        matrix=np.array([[-2, 0, 0, 10], [0, 2, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1]]),
    )
    scene.export(tmp_path / "a.glb")
    shape = read_shape(tmp_path / "a.glb")
    assert (len(shape.xyz), shape.xyz[:, 0].max()) == (16, 11)
    assert trimesh.Trimesh(shape.xyz, shape.triangles).volume == pytest.approx(9)


def test_stl_is_read_whatever_its_header_or_name_says(tmp_path):
    box = trimesh.creation.box((1, 2, 3))
    text = box.export(file_type="stl_ascii").replace("solid", "solid solid vertex", 1)
    for content in (b"solid" + box.export(file_type="stl")[5:], text.upper().encode()):
        (tmp_path / "a.stl").write_bytes(content)
        np.testing.assert_array_equal(read_points(tmp_path / "a.stl"), box.triangles.reshape(-1, 3))


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_colour_is_unpacked_and_gaps_are_dropped(tmp_path, encoding):
    colors = np.random.default_rng(0).integers(0, 256, (50, 3))
    packed = (colors @ [1 << 16, 1 << 8, 1]).astype(np.uint32)
    xyz = np.where(np.arange(50)[:, None] == 4, np.nan, XYZ)
    types = [np.float32] * 3 + [np.uint32]
    saved = pypcd4.PointCloud.from_points([*xyz.T, packed], ("x", "y", "z", "rgb"), types)
    saved.save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    # As PCL declares it
    (tmp_path / "a.pcd").write_bytes(
        (tmp_path / "a.pcd").read_bytes().replace(b"F F F U", b"F F F F")
    )
    expected = np.delete(np.c_[XYZ, colors / 255], 4, axis=0)
    np.testing.assert_allclose(read_points(tmp_path / "a.pcd", "color"), expected)


def test_survey_coordinates_and_deep_colour_survive_las(tmp_path):
    xyz, red = XYZ + np.array([5e5, 4e6, 100]), np.arange(50) * 1000
    path = write_las(tmp_path / "a.laz", xyz, red=red, intensity=np.arange(50))
    expected = np.c_[xyz, red / 65535, np.zeros((50, 2)), np.arange(50)]
    np.testing.assert_array_equal(read_points(path, ["intensity", "colour"]), expected)


ARRAY_FORMS = {
    "transposed": {"any_name": XYZ.T},
    "a stack of one": {"data": XYZ[None]},
    "by axis": dict(zip("XYZ", XYZ.T, strict=True)),
    "records": {"table": np.rec.fromarrays(XYZ.T, names="x,y,z")},
    "beside others": {"normals": XYZ * 0, "pose": np.eye(4), "points": XYZ},
}


@pytest.mark.parametrize("form", ARRAY_FORMS)
def test_arrays_are_found_however_they_are_named(tmp_path, form):
    np.savez(tmp_path / "a.npz", **ARRAY_FORMS[form])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(ARRAY_FORMS[form])
    for name in ("a.npz", "a.h5"):
        np.testing.assert_array_equal(read_points(tmp_path / name)[:, :3], XYZ)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Trap()]))
    np.savez(tmp_path / "a.npz", points=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(PcsslError, match="pickled"):
            read_points(tmp_path / name)
    np.savez(tmp_path / "b.npz", points=XYZ, notes=np.array([Trap()]))
    np.testing.assert_array_equal(read_points(tmp_path / "b.npz"), XYZ)


BINARY_CLOUDS = sorted(set(CLOUD_SUFFIXES) - {".xyz", ".csv"})


@pytest.mark.parametrize(
    "name",
    [f"cloud{s}" for s in BINARY_CLOUDS] + [f"mesh{s}" for s in MESH_SUFFIXES if s != ".obj"],
)
@given(st.floats(0, 0.9))
def test_a_cut_file_is_never_taken_for_a_smaller_shape(tmp_path, name, share):
    path = write_box(tmp_path / name) if "mesh" in name else write_cloud(tmp_path / name, XYZ)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(PcsslError, match=name):
        read_points(path)


@pytest.mark.parametrize(
    "name",
    [f"cloud{s}" for s in CLOUD_SUFFIXES if s not in (".h5", ".laz")]
    + [f"mesh{s}" for s in MESH_SUFFIXES],
)
@given(st.floats(0, 0.999), st.integers(0, 255))
def test_a_changed_byte_gives_finite_points_or_a_message(tmp_path, name, place, value):
    path = write_box(tmp_path / name) if "mesh" in name else write_cloud(tmp_path / name, XYZ[:9])
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] = value
    path.write_bytes(content)
    try:
        outcome = np.isfinite(read_points(path)[:, :3]).all()
    except PcsslError as error:
        outcome = name in str(error)
    assert outcome


def test_a_damaged_laz_chunk_table_does_not_end_the_process(tmp_path):
    path = write_cloud(tmp_path / "a.laz", XYZ)
    content = bytearray(path.read_bytes())
    (table,) = struct.unpack_from("<q", content, struct.unpack_from("<I", content, 96)[0])
    content[table + 7] = 255
    path.write_bytes(content)
    with pytest.raises(PcsslError, match="chunks"):
        read_points(path)


def boastful(path):
    """Write a small file whose header claims billions."""
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("points", (10**8, 3), "f4", chunks=True)
        return
    content = (
        write_box(path) if path.suffix in MESH_SUFFIXES else write_cloud(path, XYZ)
    ).read_bytes()
    many = struct.pack("<I", 4_000_000_000)
    path.write_bytes(
        {
            ".stl": content[:80] + many + content[84:],
            ".las": content[:107] + many + content[111:],
            ".glb": content[:8] + many + content[12:],
            ".off": content.replace(b"8 12", b"8000000000 12"),
            ".ply": content.replace(b"vertex 8", b"vertex 8000000000"),
            ".pcd": content.replace(b"POINTS 50", b"POINTS 5000000000"),
            ".npy": content.replace(b"(50, 3), }        ", b"(5000000000, 3), }"),
        }[path.suffix]
    )


@pytest.mark.parametrize("suffix", [".stl", ".las", ".glb", ".off", ".ply", ".pcd", ".npy", ".h5"])
def test_a_header_that_claims_more_than_the_file_holds_is_refused(tmp_path, suffix):
    boastful(tmp_path / f"a{suffix}")
    with pytest.raises(PcsslError, match="cut short: its header claims"):
        read_points(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.STEP", "ISO-10303-21;", "Export it as STL"),
        ("a.igs", "S      1", "Export it as STL"),
        ("a.png", "x", "no format that pcssl reads"),
        ("a.ply", "", "is empty"),
        ("a.xyz", "nan nan nan", "no points whose coordinates are finite"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 3", "face with vertex 3"),
        ("a.off", "OFF\n3 0 0\n0 0 0\n1 0\n0 1 0", "'1 0' as vertex 2"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n4 0 1 2", "as face 1"),
        ("a.obj", "v 0 0 0\nv 1,5 0 0", "as vertex 2"),
        ("a.stl", "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0", "cut short"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(PcsslError, match=f"{name} .*{cause}"):
        read_points(tmp_path / name)


def test_a_missing_file_a_missing_feature_and_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(PcsslError, match=r"Cannot read .*a\.las"):
        read_points(tmp_path / "a.las")
    with pytest.raises(PcsslError, match="has no normals"):
        read_points(write_cloud(tmp_path / "a.las", XYZ), "normals")
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(PcsslError, match=r"needs laspy.*\[las\]"):
        read_points(tmp_path / "a.las")
