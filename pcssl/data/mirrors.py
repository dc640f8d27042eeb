"""Where the benchmarks are published, and where pcssl keeps those that it has fetched."""

from pathlib import Path
from typing import NamedTuple

from pcssl.data.cache import cache_root
from pcssl.errors import PcsslError


class Archive(NamedTuple):
    """One file, the same at every address. `size` is None where no record of it exists."""

    file: str
    checksum: str
    size: int | None
    addresses: tuple[str, ...]


class Download(NamedTuple):
    """`terms` says where to accept them, for a set that its authors give out on request."""

    title: str
    archive: Archive | None
    terms: str | None = None


def _archive(file: str, checksum: str, size: int | None, *folders: str) -> Archive:
    return Archive(file, checksum, size, tuple(f"{folder}/{file}" for folder in folders))


_HUB = "https://huggingface.co/datasets"
# The official host of several sets. It is often down, so it comes last.
_STANFORD = "https://shapenet.cs.stanford.edu/media"
_S3DIS_FORM = "https://goo.gl/forms/4SoGp4KtH1jfRqEj2"

DOWNLOADS = {
    "modelnet40": Download(
        "ModelNet40, 2,048 points in HDF5",
        _archive(
            "modelnet40_ply_hdf5_2048.zip",
            "sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
            435_335_111,
            f"{_HUB}/Msun/modelnet40/resolve/d5dc795541800feeb7a4b3bd3142729a0d2adf7a",
            "https://github.com/ma-xu/pointMLP-pytorch/releases/download/Modenet40_dataset",
            _STANFORD,
        ),
    ),
    "modelnet40-resampled": Download(
        "ModelNet40 and ModelNet10, 10,000 points with normals as text",
        _archive(
            "modelnet40_normal_resampled.tar.gz",
            "md5:46ed374f8ef5f7504ec4870298772ac2",
            None,
            f"{_HUB}/Pointcept/modelnet40_normal_resampled-compressed/resolve/main",
        ),
    ),
    "modelnet40-meshes": Download(
        "ModelNet40 as OFF meshes",
        _archive(
            "ModelNet40.zip",
            "md5:79bcee68fdf02f581938ba15f4cdca51",
            2_039_180_837,
            "https://modelnet.cs.princeton.edu",
        ),
    ),
    "modelnet10": Download(
        "ModelNet10 as OFF meshes",
        _archive(
            "ModelNet10.zip",
            "md5:18f4c73879802c35aa6178f8e773a99e",
            473_402_300,
            "https://3dvision.princeton.edu/projects/2014/3DShapeNets",
        ),
    ),
    "shapenetpart": Download(
        "ShapeNetPart with normals as text",
        _archive(
            "shapenetcore_partanno_segmentation_benchmark_v0_normal.zip",
            "sha256:0e26411700bae2da38ee8ecc719ba4db2e6e0133486e258665952ad5dfced0fe",
            706_988_960,
            f"{_HUB}/cminst/ShapeNet/resolve/main",
            f"{_HUB}/wangps/shapenet_segmentation/resolve/main",
            _STANFORD,
        ),
    ),
    "scanobjectnn": Download(
        "ScanObjectNN, every variant in HDF5",
        _archive(
            "h5_files.zip",
            "md5:36876af479f9ad39abad5ebcd89038dd",
            13_099_259_542,
            "https://hkust-vgd.ust.hk/scanobjectnn",
        ),
        terms="https://forms.gle/g29a6qSgjatjb1vZ6",
    ),
    "s3dis": Download(
        "S3DIS as blocks in HDF5",
        _archive(
            "indoor3d_sem_seg_hdf5_data.zip",
            "md5:f07d79acdea1f497b3fb3d32f34f1428",
            None,
            f"{_HUB}/cminst/S3DIS/resolve/main",
            _STANFORD,
        ),
        terms=_S3DIS_FORM,
    ),
    "s3dis-rooms": Download(
        "S3DIS as whole rooms in text",
        _archive(
            "Stanford3dDataset_v1.2_Aligned_Version.zip",
            "sha256:f16db73310983e6b4df9b3d5290d20315e0cdf56c14f0d795f96d372378fce94",
            4_394_701_719,
            f"{_HUB}/cminst/S3DIS/resolve/main",
            "https://cvg-data.inf.ethz.ch/s3dis",
        ),
        terms=_S3DIS_FORM,
    ),
    "shapenet": Download("ShapeNetCore", None, terms=f"{_HUB}/ShapeNet/ShapeNetCore"),
}


def download_folder() -> Path:
    return cache_root() / "downloads"


def downloaded(name: str) -> Path:
    """The archive of a named benchmark. Only `pcssl data download` fetches one."""
    archive = DOWNLOADS[name].archive
    if archive and (path := download_folder() / archive.file).is_file():
        return path
    raise PcsslError(
        f"There is no folder '{name}' here, and the benchmark has not been downloaded. "
        f"Run `pcssl data download {name}`, or pass the path of your copy."
    )
