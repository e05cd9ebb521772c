"""`hushgrad audit`"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushgrad.cli.shared_options import Method
from hushgrad.codecs.registry import METHODS
from hushgrad.errors import DataError, HushgradError

if TYPE_CHECKING:
    from hushgrad.base.buffers import Array
    from hushgrad.codecs.base import Codec
    from hushgrad.tools.inversion import View

# The picture also shows the private methods at an epsilon that people use with few clients.
_LARGE_EPSILON = 400.0
# With this many bits `secure` sends every value, so that only the mask hides the image.
_WHOLE_BITS = 8
# So rare a sample earns so much less noise that a sender which skipped it would stand out.
_SAMPLING = 0.01


def audit(
    data: Annotated[
        Path | None, typer.Argument(help="An IDX folder for the image.", show_default="a drawn digit")
    ] = None,
    method: Annotated[list[Method] | None, typer.Option(help="Repeatable.", show_default="all")] = None,
    epsilon: Annotated[float, typer.Option(help="The claim to test, for one report or one run.")] = 4.0,
    trials: Annotated[int, typer.Option(help="Messages of each input. Large claims need more.")] = 5000,
    confidence: Annotated[float, typer.Option(help="Of the lower bound.")] = 0.999,
    bits: Annotated[float, typer.Option(help="Bits a value for multilevel.")] = 0.1,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the picture (PNG, SVG or PDF; extra study).")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Test the claimed epsilon on real messages, and try to recover a training image from one."""
    from hushgrad.tools.audit import audit_epsilon
    from hushgrad.tools.inversion import save_picture, views

    codecs, image = _codecs(method or list(Method), epsilon, bits), _image(data)
    seen = views(image, codecs)
    bounds = {codec: audit_epsilon(codec, trials, confidence) for codec in _claims(codecs, epsilon)}
    if out:
        save_picture(out, image, seen)
    if as_json:
        shared = {"epsilon": epsilon, "confidence": confidence, "trials": trials}
        rows = [_claim(codec) | {"lower_bound": bound} | shared for codec, bound in bounds.items()]
        print(json.dumps({"bounds": rows, "recovery": [_recovery(view) for view in seen]}))
    else:
        _show_recovery(image, seen)
        _show_bounds(bounds, epsilon, trials, confidence)
    if broken := dict.fromkeys(codec.name for codec, bound in bounds.items() if bound > epsilon):
        raise HushgradError(
            f"the audit shows that {' and '.join(broken)} spent more than epsilon {epsilon:g}"
        )


def _codecs(methods: list[Method], epsilon: float, bits: float) -> "list[Codec]":
    from hushgrad.codecs.registry import codec_from

    def variants(name: str) -> "list[Codec]":
        if METHODS[name].grouped:
            return [codec_from(name, bits=_WHOLE_BITS, epsilon=epsilon, clip=1.0, rounds=2)]
        epsilons = sorted({epsilon, _LARGE_EPSILON}, reverse=True)
        return [codec_from(name, bits=bits, epsilon=each, clip=1.0) for each in epsilons]

    return list(dict.fromkeys(codec for name in methods for codec in variants(name)))


def _claims(codecs: "list[Codec]", epsilon: float) -> "Iterator[Codec]":
    """The codecs that claim this epsilon. A run's is spent in one round, with and without sampling."""
    from hushgrad.codecs.secure.dp import MAX_SAMPLED_EPSILON, SecureDP

    for codec in codecs:
        if isinstance(codec, SecureDP):
            yield replace(codec, rounds=1)
            if epsilon <= MAX_SAMPLED_EPSILON:
                yield replace(codec, rounds=1, sampling=_SAMPLING)
        elif codec.settings.get("epsilon") == epsilon:
            yield codec


def _claim(codec: "Codec") -> dict[str, Any]:
    settings = codec.settings
    return {"method": codec.name} | {
        name: settings[name] for name in ("delta", "sampling") if name in settings
    }


def _image(data: Path | None) -> "Array":
    from hushgrad.tools.inversion import drawn_digit

    if data is None:
        return drawn_digit()
    from hushgrad.data.io import idx

    if (found := idx.read_part(data, idx.TRAIN)) is None:
        raise DataError(f"{data} has no IDX files such as train-images-idx3-ubyte")
    image: Array = found[0][0].mean(axis=0)
    return image


def _recovery(view: "View") -> dict[str, Any]:
    figures = ["epsilon", "message_bytes", "receiver_likeness", "eavesdropper_likeness"]
    return {"method": view.codec.name} | {name: getattr(view, name) for name in figures}


def _show_recovery(image: "Array", seen: "list[View]") -> None:
    from rich.columns import Columns
    from rich.panel import Panel

    from hushgrad.cli.screen import wrapping_console
    from hushgrad.tools.inversion import as_text

    def panel(title: str, picture: "Array", likeness: float) -> Panel:
        return Panel(as_text(picture), title=title, subtitle=f"likeness {likeness:.2f}", padding=0)

    panels = [panel("the training image", image, 1)]
    panels += [panel(view.title, view.receiver, view.receiver_likeness) for view in seen]
    luckiest = max(seen, key=lambda view: view.eavesdropper_likeness)
    panels.append(panel("an eavesdropper's best", luckiest.eavesdropper, luckiest.eavesdropper_likeness))
    console = wrapping_console()
    console.print("What the receiver recovers from the gradient of one image:")
    console.print(Columns(panels))
    console.print(
        "Compression alone is not privacy. Sealing stops an eavesdropper under every method, "
        "but only a group's masks or a small epsilon stop the receiver."
    )


def _show_bounds(bounds: "dict[Codec, float]", epsilon: float, trials: int, confidence: float) -> None:
    if bounds:
        print(
            f"\nTelling two updates apart, or a planted person from nobody, in {trials:,} messages of each:"
        )
    for codec, bound in bounds.items():
        name = codec.name + (", sampled" if codec.settings.get("sampling", 1) < 1 else "")
        verdict = "within the claim" if bound <= epsilon else "ABOVE THE CLAIM"
        print(
            f"  {name:18} claims epsilon {epsilon:g}; lower bound {bound:.2f} "
            f"at {100 * confidence:.12g}% confidence: {verdict}"
        )
