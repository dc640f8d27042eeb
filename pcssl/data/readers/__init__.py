"""One reader for each file format. Each library is imported when its format is first met."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from pcssl.data.readers.shape import Shape, UnreadableError, require_within_limit
from pcssl.errors import PcsslError

READERS = {
    ".ply": "ply:read_ply",
    ".off": "off:read_off",
    ".obj": "obj:read_obj",
    ".stl": "meshes:read_stl",
    ".glb": "meshes:read_glb",
    ".pcd": "scans:read_pcd",
    **dict.fromkeys((".las", ".laz"), "scans:read_las"),
    **dict.fromkeys(
        (".xyz", ".xyzn", ".xyzrgb", ".pts", ".txt", ".csv", ".tsv", ".asc"),
        "text:read_text_points",
    ),
    ".npy": "arrays:read_npy",
    ".npz": "arrays:read_npz",
    **dict.fromkeys((".h5", ".hdf5"), "arrays:read_hdf5"),
}
_CAD = (
    "is a CAD model of exact surfaces, not a mesh. Export it as STL from your CAD program, or "
    "convert it with Gmsh: gmsh part.step -2 -o part.stl"
)
# Files that are shapes, and so are reported rather than passed over.
NEED_CONVERTING = {
    **dict.fromkeys((".step", ".stp", ".iges", ".igs"), _CAD),
    **dict.fromkeys(
        (".sldprt", ".ipt", ".catpart", ".x_t", ".3dm"),
        "is in a CAD program's own format. Export it as STL.",
    ),
    **dict.fromkeys(
        (".gltf", ".fbx", ".dae", ".3ds", ".3mf", ".usdz", ".blend"),
        "is in a mesh format that pcssl does not read. Export it as GLB or PLY, as Blender can.",
    ),
    **dict.fromkeys(
        (".e57", ".ptx"),
        "is in a scan format that pcssl does not read. Export it as LAS, as CloudCompare can.",
    ),
}
SUFFIXES = (*READERS, *NEED_CONVERTING)


def read_shapes(path: Path) -> Iterator[Shape]:
    """The shape in a file, or each of a stack of clouds, without the points that are not finite.

    Raises:
        UnreadableError: for a fault of the file's.
        OSError: if it cannot be opened.
        PcsslError: if the format's library is not installed.
    """
    suffix, size = path.suffix.lower(), path.stat().st_size
    if not path.is_file():
        raise UnreadableError("is not a file.")
    if suffix not in READERS:
        known = f"is of no format that pcssl reads: {', '.join(READERS)}."
        raise UnreadableError(NEED_CONVERTING.get(suffix, known))
    if not size:
        raise UnreadableError("is empty.")
    require_within_limit(size)
    path.open("rb").close()
    reader = resolve_name(f"{__name__}.{READERS[suffix]}")
    try:
        with np.errstate(all="ignore"):
            found = reader(path)
        for shape in [found] if isinstance(found, Shape) else found:
            yield _finite(shape)
    except (UnreadableError, PcsslError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    # The libraries fail on damaged files in too many ways to list; a Rust panic is no Exception.
    except BaseException as error:
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise UnreadableError(
            f"is damaged, or is no {suffix[1:].upper()} file ({detail}). Copy or export it again."
        ) from error


def _finite(shape: Shape) -> Shape:
    if not len(shape.xyz):
        raise UnreadableError("holds no points.")
    if np.isfinite([shape.xyz.min(), shape.xyz.max()]).all():
        return shape
    kept = np.asarray(np.isfinite(shape.xyz).all(axis=1))
    if not kept.any():
        raise UnreadableError("holds no points whose coordinates are finite.")
    triangles = shape.triangles
    if triangles is not None:
        triangles = (np.cumsum(kept) - 1)[triangles[kept[triangles].all(axis=1)]]
    columns = {name: values[kept] for name, values in shape.columns.items()}
    return replace(shape, xyz=shape.xyz[kept], columns=columns, triangles=triangles, finite=kept)
