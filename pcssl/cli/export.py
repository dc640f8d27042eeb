"""pcssl export"""

from typing import Annotated, Any

from typer import Option

from pcssl.cli.terminal import MODEL_ARGUMENT, ForceFlag, JsonFlag, print_result, reporting
from pcssl.errors import printable

_OUT_HELP = "FILE.onnx; FILE.pt2, for torch.export; or FILE.pth, with the field's key names."


def export(
    model: Annotated[str, MODEL_ARGUMENT],
    out: Annotated[str, Option(metavar="FILE", help=_OUT_HELP)],
    encoder_only: Annotated[
        bool, Option("--encoder-only", help="Leave out the head, to get embeddings.")
    ] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a model as a file that runs without pcssl, and check it."""
    with reporting():
        from pcssl.workflows.export import export_model

        result = export_model(model, out, encoder_only=encoder_only, force=force).to_json()
    print_result(result, _text(result), as_json)


def _text(result: dict[str, Any]) -> str:
    about, check = result["metadata"], result["check"]
    if result["format"] == "pth":
        options = about["encoder"]
        unstated = [f"{key} = {options[key]}" for key in ("k", "pooling") if key in options]
        lines = [f"Build the network with {' and '.join(unstated)}."] * bool(unstated)
    else:
        lines = [f"Takes {_arrays(about['inputs'])}, and gives {_arrays(about['outputs'])}."]
    lines.append(f"Channels: {', '.join(about['channels'])}. {_preprocessing(about)}")
    sizes = " and ".join(f"{clouds} x {points:,}" for clouds, points in check["sizes"])
    same = check["same_predictions"]
    predictions = "" if same is None else f", {same:.1%} of the predictions the same"
    lines.append(f"Checked on {sizes} points: cosine {check['cosine']:.6f}{predictions}.")
    return "\n".join(
        [*lines, f"Saved {printable(result['file'])} ({result['bytes'] / 1e6:.1f} MB)"]
    )


def _arrays(arrays: dict[str, Any]) -> str:
    return " and ".join(
        f"{name}, {each['dtype']} ({', '.join(map(str, each['shape']))})"
        for name, each in arrays.items()
    )


def _preprocessing(about: dict[str, Any]) -> str:
    steps = about["preprocessing"]
    if about["blocks"]:
        text = f"Cut scans into blocks of {about['blocks']['side']:g} units"
    else:
        radius = steps["unit_radius"] if steps["scale"] == "keep" else None
        scale = f"divide it by {radius:g}" if radius else "fit it into the unit sphere"
        turn = f", turn {steps['up']} to y" * (steps["up"] in ("x", "z"))
        turn += ", turn it to its principal axes" * (steps["frame"] == "principal")
        text = f"Centre each cloud, {scale}{turn}"
    mean = " Average the embeddings of its four half turns." * bool(about["mean_over"])
    return f"{text} and take {steps['points']:,} points.{mean} docs/export.md has the code."
