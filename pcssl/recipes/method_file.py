"""The settings of a method that is in a user's file."""

from pathlib import Path

from pcssl.errors import PcsslError
from pcssl.methods import is_file_name
from pcssl.recipes.tables import Tables, merge


def with_method_file(layer: Tables) -> Tables:
    """Split a method given as a path into its name, which a model keeps, and `method_file`."""
    name = layer.get("method", {}).get("name")
    if "method_file" in layer or not is_file_name(name):
        return layer
    # With the digest cleared, the file is taken as it is now.
    return merge(layer, {"method": {"name": Path(name).name, "digest": None}, "method_file": name})


def checked_digest(name: str, path: str | None, stated: object) -> str:
    """The digest of the file of the method `name`, which settings may have `stated` before."""
    if path is None or not is_file_name(name):
        raise PcsslError(
            f"method_file goes with a method whose name ends in .py, not {name}. Leave it out, "
            "and pass the file to --method."
        )
    from pcssl.methods.from_file import load_method_file

    digest = load_method_file(path).digest
    if stated not in (None, digest):
        raise PcsslError(
            f"{path} has changed since these settings were written. Restore it, or start a new "
            f"run with --method {path}."
        )
    return digest
