"""From what the user passes as data to a data set."""

from hashlib import sha256
from pathlib import Path

from pcssl.data.archives import is_archive, unpack
from pcssl.data.catalog import Cutting, Request, Source
from pcssl.data.dataset import DataSet
from pcssl.data.demo import DEMO, demo_source
from pcssl.data.folder import open_file, open_folder
from pcssl.data.labels import apply_label_table
from pcssl.data.layouts import find_benchmark
from pcssl.data.mirrors import DOWNLOADS, downloaded
from pcssl.data.options import STORED_POINTS, DataOptions
from pcssl.data.packed import is_packed, open_packed
from pcssl.data.preprocessing import Preprocessing
from pcssl.data.readers import READERS
from pcssl.data.tree import Folder, list_tree, stamp_of
from pcssl.errors import PcsslError, nearest_hint

MOST_POINTS = 1 << 22
_CURE = f"Pass a folder of shapes, a benchmark's folder or archive, a packed file, or '{DEMO}'."


def is_name(source: object) -> bool:
    """Whether `source` names a data set. A path of that name wins, but for the demo."""
    if not isinstance(source, str):
        return False
    return source == DEMO or (source.lower() in DOWNLOADS and not Path(source).exists())


def open_data(
    source: str | Path,
    options: DataOptions | None = None,
    *,
    like: Preprocessing | None = None,
    trained_on: str | None = None,
    points: int = STORED_POINTS,
    progress: bool = True,
    resampling: bool = False,
    cutting: Cutting | None = None,
) -> DataSet:
    """Find what `source` holds. No cloud is read until a split is asked for.

    Args:
        source: a folder, an archive, a file, "demo" or the name of a downloaded benchmark.
        options: the user's choices, which win over all else.
        like: a model's preprocessing, which is followed where the options are silent.
        trained_on: the name of that model's data, whose up axis the model knows best.
        points: how many to sample from each file.
        progress: show progress on stderr.
        resampling: the caller applies `options.sampling` to clouds that are already sampled.
        cutting: cut a user's files into blocks with z up, in place of sampling each whole.
    """
    options = options or DataOptions()
    if not 1 <= points <= MOST_POINTS:
        raise PcsslError(f"--points is {points:,}. Pass a number from 1 to {MOST_POINTS:,}.")
    stated = options.model_dump(include={"scale", "features", "sampling"}, exclude_none=True)
    inherited = like.model_dump(exclude={"points", "up"}) if like else {}
    wanted = inherited | stated
    table = Path(options.labels).expanduser() if options.labels else None
    request = Request(
        points,
        wanted.get("sampling"),
        wanted.get("features", ()),
        options.point_labels,
        options.variant,
        progress,
        cutting,
    )
    found = _find(source, request, table)
    _check_options(found, options, resampling)
    if table:
        found = apply_label_table(found, table)

    follows_model = like and (like.up == "none" or found.up is None or trained_on == found.name)
    up = options.up or (like.up if like and follows_model else found.up)
    chosen = Preprocessing(**found.defaults | wanted, points=points, up=up or found.likely_up)
    return DataSet(found, chosen, up_is_known=up is not None)


def _check_options(found: Source, options: DataOptions, resampling: bool) -> None:
    what = f"{found.name} ({found.layout})"
    if options.variant and options.variant not in found.variants:
        choices = (
            f"Its variants are: {', '.join(found.variants)}." if found.variants else "Leave it out."
        )
        raise PcsslError(f"{what} has no --variant '{options.variant}'. {choices}")
    own_sampling = found.defaults.get("sampling", "random")
    if found.sampled and not resampling and options.sampling not in (None, own_sampling):
        raise PcsslError(
            f"The points of {what} are already chosen. Leave out --sampling, or choose among "
            "them with `pcssl data pack --sampling farthest --points N`."
        )
    if found.sampled and options.point_labels not in (None, "label"):
        raise PcsslError(f"{what} has its own point labels, or none. Leave out --point-labels.")


def locate(source: str | Path) -> Path | None:
    """The file or folder of a data set; None for the demo."""
    if source == DEMO:
        return None
    if not str(source).strip():
        raise PcsslError(f"The data path is empty. {_CURE}")
    path = downloaded(str(source).lower()) if is_name(source) else Path(source).expanduser()
    if not path.exists():
        hint = nearest_hint(str(source), [DEMO, *DOWNLOADS])
        raise PcsslError(f"The data path {path} does not exist.{hint} {_CURE}")
    return path


def state_of(source: str, options: DataOptions, *context: object) -> str:
    """A hash that changes with any file that opening `source` could read, and with the rest."""
    path = locate(source)
    hashed = sha256(ascii((source, path, options, context)).encode())
    files = [Path(options.labels).expanduser()] if options.labels else []
    if path and path.is_dir():
        for prefix, folder in list_tree(path).walk():
            hashed.update(ascii((prefix, folder.stamps, folder.error)).encode())
            files += [folder.path / name for name in folder.others]
    elif path:
        files.append(path)
    for file in filter(Path.exists, files):
        hashed.update(ascii((file.name, stamp_of(file.stat()))).encode())
    return hashed.hexdigest()


def _find(source: str | Path, request: Request, table: Path | None) -> Source:
    if (path := locate(source)) is None:
        return demo_source()
    if not path.is_dir() and not is_archive(path):
        return open_packed(path) if path.is_file() and is_packed(path) else open_file(path, request)

    tree = list_tree(path if path.is_dir() else unpack(path))
    if table:
        _leave_out(tree, table)
    found = find_benchmark(tree, request) or open_folder(tree, request)
    if found:
        return found
    archives = [name for name in tree.others if is_archive(Path(name))]
    if len(archives) == 1 and path.is_dir():
        return _find(path / archives[0], request, table)
    raise PcsslError(
        f"The folder {path} holds no data set that pcssl can read: no benchmark, and no file "
        f"that ends in {', '.join(READERS)}. {_CURE}"
    )


def _leave_out(tree: Folder, table: Path) -> None:
    """The table of labels may lie among the shapes."""
    for _, folder in tree.walk():
        if table.name in folder.stamps and (folder.path / table.name).resolve() == table.resolve():
            del folder.stamps[table.name]
