"""From what the user passes as data to a data set."""

from pathlib import Path

from pcssl.data.dataset import DataSet
from pcssl.data.demo import demo_data
from pcssl.data.layouts import LAYOUTS, open_layout
from pcssl.errors import PcsslError

DEMO = "demo"


def open_data(source: str | Path) -> DataSet:
    """Open "demo" or a benchmark's folder. No cloud is read until a split is asked for."""
    if source == DEMO:
        return demo_data()
    folder = Path(source).expanduser()
    cure = (
        f"Pass --data a folder in the HDF5 layout of {' or '.join(each.name for each in LAYOUTS)} "
        f"(the one that holds ply_data_train0.h5), or '{DEMO}'."
    )
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise PcsslError(f"The data path {folder} {cause}. {cure}")
    data = open_layout(folder)
    if data is None:
        raise PcsslError(f"The folder {folder} holds no data set that pcssl can read. {cure}")
    return data
