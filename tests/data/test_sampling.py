import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import kstest

from pcssl import PcsslError
from pcssl.data.geometry import turn_upright
from pcssl.data.readers.shape import Shape
from pcssl.data.sampling import Sampler
from tests.fixtures.shapes import MESH_SUFFIXES, cloud, opened, write_box, write_cloud, write_las

BOX = trimesh.creation.box((1, 2, 3))
MESH = Shape(np.array(BOX.vertices), triangles=np.array(BOX.faces))


def in_file_units(sampled):
    return sampled.records["xyz"][0] * sampled.facts["radius"][0] + sampled.facts["centre"][0]


def test_a_mesh_is_sampled_evenly_by_area_with_its_faces_normals():
    sampled = Sampler(20_000, features=("normals",)).sample(MESH)
    xyz, normals = in_file_units(sampled), sampled.records["normals"][0]
    on_face = np.isclose(np.abs(xyz), [0.5, 1, 1.5], atol=1e-5)
    np.testing.assert_allclose(on_face.mean(axis=0), np.array([6, 3, 2]) / 11, atol=0.012)
    assert (normals == on_face * np.sign(xyz)).all(axis=1).mean() > 0.999
    assert kstest(xyz[on_face[:, 0], 2], "uniform", (-1.5, 3)).pvalue > 0.01


def test_colour_is_blended_over_a_face_and_a_label_is_the_nearest_corners():
    columns = dict(zip(("red", "green", "blue"), np.eye(3), strict=True)) | {
        "part": np.array([4, 5, 6])
    }
    sampler = Sampler(200, features=("color",), point_labels="part")
    sampled = sampler.sample(Shape(np.eye(3), columns, np.array([[0, 1, 2]])))
    np.testing.assert_allclose(sampled.records["color"][0], in_file_units(sampled), atol=1e-6)
    np.testing.assert_array_equal(sampled.records["label"][0], 4 + in_file_units(sampled).argmax(1))


@given(st.integers(2, 5000), st.integers(1, 2048), st.sampled_from(["random", "farthest"]))
def test_a_cloud_gives_distinct_points_of_its_own_with_their_values(points, count, sampling):
    xyz = np.random.default_rng(points).normal(size=(points, 3)) + np.array([5e5, 4e6, 0])
    sampled = Sampler(count, sampling, point_labels="row").sample(
        Shape(xyz, {"row": np.arange(points)})
    )
    rows = sampled.records["label"][0]
    np.testing.assert_allclose(in_file_units(sampled), xyz[rows], atol=1e-5, rtol=0)
    assert len(set(rows[:points])) == min(points, count) == sampled.facts["distinct"][0]


@pytest.mark.parametrize("sampling", ["random", "farthest"])
@pytest.mark.parametrize("shape", [MESH, Shape(cloud(30_000))], ids=["mesh", "cloud"])
def test_fewer_points_are_the_first_of_more_in_any_units(shape, sampling):
    moved = Shape(shape.xyz * 1024 + 4e6, triangles=shape.triangles)
    few, many = Sampler(100, sampling).sample(moved), Sampler(2048, sampling).sample(shape)
    np.testing.assert_allclose(few.records["xyz"][0], many.records["xyz"][0, :100], atol=1e-6)


def test_farthest_points_thin_a_scan_of_uneven_density():
    generator = np.random.default_rng(0)
    xyz = np.concatenate([generator.random((9_000, 3)) * 0.05, generator.random((1_000, 3))])
    even, random = (
        in_file_units(Sampler(200, s).sample(Shape(xyz))) for s in ("farthest", "random")
    )
    gap = KDTree(even).query(xyz)[0].max()
    assert gap <= pdist(even).min() + 1e-6
    assert gap < KDTree(random).query(xyz)[0].max() / 2


@pytest.mark.parametrize("up", "xyz")
def test_turning_takes_the_up_axis_to_y_without_mirroring(up):
    turn = turn_upright(np.eye(3), up)
    assert turn["xyz".index(up)].tolist() == [0, 1, 0]
    assert np.linalg.det(turn) == 1


def test_a_shape_gives_one_cloud_wherever_it_lies_and_however_it_is_saved(tmp_path):
    for number, suffix in enumerate(MESH_SUFFIXES):
        write_box(tmp_path / str(number) / f"name{number}{suffix}")
    clouds = opened(tmp_path).read("train")
    assert len(clouds) == 5
    assert len({xyz.tobytes() for xyz in np.asarray(clouds.xyz)}) == 1
    assert len(set(clouds.facts["digest"])) == 1


def test_up_turns_points_and_normals_alike(tmp_path):
    write_box(tmp_path / "a.off", (1, 1, 8))
    clouds = opened(tmp_path, up="Z", features="normals").read("train")
    xyz, normals = np.split(clouds.inputs[0], 2, axis=1)
    assert np.ptp(xyz, axis=0).argmax() == 1
    assert (normals[xyz[:, 1].argmax()] == [0, 1, 0]).all()
    assert np.linalg.norm(xyz, axis=1).max() == pytest.approx(1)


def test_kept_sizes_share_one_factor_that_comes_from_training_files(tmp_path):
    for name, size in {"train/a": 1, "train/b": 2, "train/c": 8, "test/d": 100}.items():
        write_cloud(tmp_path / f"{name}.npy", cloud() * size)

    def radii(scale, split):
        return np.linalg.norm(opened(tmp_path, scale=scale).read(split).xyz[:], axis=2).max(axis=1)

    np.testing.assert_allclose(radii("unit", "train"), 1, rtol=1e-6)
    np.testing.assert_allclose(radii("keep", "train"), [0.5, 1, 4], rtol=1e-6)
    np.testing.assert_allclose(radii("keep", "test"), [50], rtol=1e-6)


def test_intensity_has_one_range_for_the_set_and_point_labels_come_by_name(tmp_path):
    for level in (100, 200, 500):
        write_las(
            tmp_path / f"{level}.las",
            cloud(),
            intensity=[level] * 50,
            classification=[level // 100] * 50,
        )
    data = opened(tmp_path, features="intensity", point_labels="Classification")
    clouds = data.read("train")
    assert clouds.inputs[:, 0, 3].tolist() == [0, 0.25, 1]
    assert clouds.point_fields["label"][:, 0].tolist() == [1, 2, 5]
    assert data.preprocessing.up == "z"


def test_point_labels_come_by_column_number_and_are_checked(tmp_path):
    write_cloud(tmp_path / "a.xyz", np.c_[cloud(4), [0.5] * 4, [3, 3, -1, np.nan]])
    labels = opened(tmp_path, point_labels=5).read("train").point_fields["label"]
    assert sorted(labels[0]) == [-1, -1, 3, 3]
    for column, cause in (("4", "where a class number belongs"), ("kind", "no field 'kind'")):
        with pytest.raises(PcsslError, match=cause):
            opened(tmp_path, point_labels=column).read("train")


@pytest.mark.parametrize("wrong", [{"up": "w"}, {"scale": "big"}, {"features": "normals,smell"}])
def test_a_wrong_option_names_the_choices(wrong):
    with pytest.raises(PcsslError, match=f"--{next(iter(wrong))} cannot be .* or '"):
        opened("demo", **wrong)
