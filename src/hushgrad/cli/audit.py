"""`hushgrad audit`"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushgrad.cli.options import Method
from hushgrad.codecs.registry import METHODS
from hushgrad.errors import DataError, HushgradError

if TYPE_CHECKING:
    from hushgrad.base.buffers import Array
    from hushgrad.codecs.base import Codec
    from hushgrad.tools.inversion import View

# The picture also shows the private methods at an epsilon that people use with few clients.
_LARGE_EPSILON = 400.0


def audit(
    data: Annotated[
        Path | None, typer.Argument(help="An IDX folder for the image.", show_default="a drawn digit")
    ] = None,
    method: Annotated[list[Method] | None, typer.Option(help="Repeatable.", show_default="all")] = None,
    epsilon: Annotated[float, typer.Option(help="The claim to test, for one report.")] = 4.0,
    trials: Annotated[int, typer.Option(help="Messages of each update. Large claims need more.")] = 5000,
    confidence: Annotated[float, typer.Option(help="Of the lower bound.")] = 0.999,
    bits: Annotated[float, typer.Option(help="Bits a value for multilevel.")] = 0.1,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the picture (PNG, SVG or PDF; extra train).")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Test the claimed epsilon on real messages, and try to recover a training image from one."""
    from hushgrad.tools.audit import audit_epsilon
    from hushgrad.tools.inversion import save_picture, views

    codecs, image = (
        _codecs(method or [each for each in Method if not METHODS[each].grouped], epsilon, bits),
        _image(data),
    )
    seen = views(image, codecs)
    claims = [codec for codec in codecs if codec.private and codec.settings["epsilon"] == epsilon]
    bounds = {codec.name: audit_epsilon(codec, trials, confidence) for codec in claims}
    if out:
        save_picture(out, image, seen)
    if as_json:
        shared = {"epsilon": epsilon, "confidence": confidence, "trials": trials}
        rows = [{"method": name, "lower_bound": bound} | shared for name, bound in bounds.items()]
        print(json.dumps({"bounds": rows, "recovery": [_recovery(view) for view in seen]}))
    else:
        _show_recovery(image, seen)
        _show_bounds(bounds, epsilon, trials, confidence)
    if broken := [name for name, bound in bounds.items() if bound > epsilon]:
        raise HushgradError(
            f"the audit shows that {' and '.join(broken)} spent more than epsilon {epsilon:g}"
        )


def _codecs(methods: list[Method], epsilon: float, bits: float) -> "list[Codec]":
    from hushgrad.codecs.registry import codec_from

    epsilons = sorted({epsilon, _LARGE_EPSILON}, reverse=True)
    codecs = (codec_from(name, bits=bits, epsilon=each, clip=1.0) for name in methods for each in epsilons)
    return list(dict.fromkeys(codecs))


def _image(data: Path | None) -> "Array":
    from hushgrad.tools.inversion import drawn_digit

    if data is None:
        return drawn_digit()
    from hushgrad.data import idx

    if (found := idx.read_part(data, idx.TRAIN)) is None:
        raise DataError(f"{data} has no IDX files such as train-images-idx3-ubyte")
    image: Array = found[0][0].mean(axis=0)
    return image


def _recovery(view: "View") -> dict[str, Any]:
    figures = ["epsilon", "message_bytes", "receiver_likeness", "eavesdropper_likeness"]
    return {"method": view.codec.name} | {name: getattr(view, name) for name in figures}


def _show_recovery(image: "Array", seen: "list[View]") -> None:
    from rich.columns import Columns
    from rich.console import Console
    from rich.panel import Panel

    from hushgrad.tools.inversion import as_text

    def panel(title: str, picture: "Array", likeness: float) -> Panel:
        return Panel(as_text(picture), title=title, subtitle=f"likeness {likeness:.2f}", padding=0)

    panels = [panel("the training image", image, 1)]
    panels += [panel(view.title, view.receiver, view.receiver_likeness) for view in seen]
    luckiest = max(seen, key=lambda view: view.eavesdropper_likeness)
    panels.append(panel("an eavesdropper's best", luckiest.eavesdropper, luckiest.eavesdropper_likeness))
    console = Console(markup=False, highlight=False)
    console.print("What the receiver recovers from the gradient of one image:")
    console.print(Columns(panels))
    console.print(
        "Compression alone is not privacy. Sealing stops an eavesdropper under every method, "
        "but only a small epsilon stops the receiver."
    )


def _show_bounds(bounds: dict[str, float], epsilon: float, trials: int, confidence: float) -> None:
    if bounds:
        print(f"\nTelling two opposite updates apart, from {trials:,} messages of each:")
    for name, bound in bounds.items():
        verdict = "within the claim" if bound <= epsilon else "ABOVE THE CLAIM"
        print(
            f"  {name:8} claims epsilon {epsilon:g}; lower bound {bound:.2f} "
            f"at {100 * confidence:.12g}% confidence: {verdict}"
        )
