"""The benchmarks' layouts, each recognised from a folder's contents."""

from collections.abc import Callable, Iterator

from pcssl.data.catalog import Request, Source
from pcssl.data.layouts import modelnet, s3dis, scanobjectnn, shapenet, sharded
from pcssl.data.tree import Folder
from pcssl.errors import PcsslError, first_few

# Those that a file of a fixed name gives away come first.
LAYOUTS: tuple[Callable[[Folder, Request], Source | None], ...] = (
    s3dis.open_blocks,
    s3dis.open_rooms,
    scanobjectnn.open_variants,
    sharded.open_object_shards,
    modelnet.open_resampled,
    modelnet.open_meshes,
    shapenet.open_part_text,
    shapenet.open_listed_arrays,
    shapenet.open_single_archive,
    shapenet.open_synsets,
)
_DEEPEST = 3
_MOST_SIBLINGS = 32


def find_benchmark(tree: Folder, request: Request) -> Source | None:
    """The one benchmark in `tree` or a little below it, or None."""
    found = list(_search(tree, request, _DEEPEST))
    if len(found) > 1:
        raise PcsslError(
            f"{tree.path} holds {len(found)} benchmarks. Pass the folder of one."
            f"{first_few([f'{folder.path}: {source.layout}' for folder, source in found], 10)}"
        )
    if not found:
        return None
    folder, source = found[0]
    inside = {id(each) for _, each in folder.walk()}
    for prefix, other in tree.walk():
        shapes = (
            []
            if id(other) in inside
            else [
                n for n in other.stamps if not n.lower().endswith((".txt", ".csv", ".tsv", ".h5"))
            ]
        )
        if shapes:
            raise PcsslError(
                f"{tree.path} holds both a benchmark, {folder.path}, and other shapes, such as "
                f"{prefix}{shapes[0]}. Pass a folder with only one of the two."
            )
    return source


def _search(folder: Folder, request: Request, depth: int) -> Iterator[tuple[Folder, Source]]:
    for open_layout in LAYOUTS:
        if source := open_layout(folder, request):
            yield folder, source
            return
    if depth and len(folder.folders) <= _MOST_SIBLINGS:
        for below in folder.folders.values():
            yield from _search(below, request, depth - 1)
