"""Recovering a training image from the gradient of one dense layer, under each codec.

For one example that gradient is `errors x image`, an outer product, so every row is the image, scaled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.base.files import atomic_file
from hushgrad.codecs.base import Codec
from hushgrad.codecs.secure.base import GroupCodec
from hushgrad.errors import DataError
from hushgrad.protocol.round import Round
from hushgrad.tools.audit import exchange
from hushgrad.tools.pair import Pair
from hushgrad.transport.keys import SecretKey

MAX_PIXELS = 1 << 18
# The attacked network's hidden units and outputs.
_UNITS, _CLASSES = 64, 10


@dataclass(frozen=True)
class View:
    """What each party can make of one message. A likeness is a correlation with the image: 1 is perfect."""

    codec: Codec
    message_bytes: int
    receiver: F64
    receiver_likeness: float
    eavesdropper: F64
    eavesdropper_likeness: float

    @property
    def epsilon(self) -> float | None:
        return self.codec.settings.get("epsilon")

    @property
    def title(self) -> str:
        if self.epsilon is not None:
            return f"{self.codec.name}, epsilon {self.epsilon:g}"
        return self.codec.name + (", one member" if isinstance(self.codec, GroupCodec) else "")


def drawn_digit() -> F64:
    """A 3, drawn as two arcs on 28 by 28 pixels, so that no data set is needed."""
    angles = np.linspace(-2.4, 1.7, 100)
    stroke = np.concatenate([13 + 9j + 5 * np.exp(1j * angles), 13 + 19j + 5.5 * np.exp(-1j * angles)])
    pixels = np.arange(28) + 1j * np.arange(28)[:, None]
    distances: F64 = np.abs(pixels[..., None] - stroke).min(axis=-1)
    return np.clip(2 - distances, 0, 1)


def views(image: Array, codecs: Sequence[Codec]) -> list[View]:
    """Send the image's gradient under each codec, and attack what arrives."""
    if image.size > MAX_PIXELS or not np.ptp(image):
        raise DataError(f"the image must have at most {MAX_PIXELS:,} pixels, and not be blank")
    pixels = (image.astype(np.float64) - image.min()) / np.ptp(image.astype(np.float64))
    errors = _layer_errors(pixels.ravel())
    gradient = np.outer(errors, pixels).astype(np.float32)
    gradient /= np.linalg.norm(gradient)

    def view(codec: Codec) -> View:
        message, decoded = _received(codec, codec.settings.get("clip", 1.0) * gradient)
        # The attacker is given the layer's errors, which makes least squares the best linear attack.
        recovered = (errors @ decoded).reshape(image.shape)
        painted = np.resize(np.frombuffer(message, np.uint8), image.shape).astype(np.float64)
        return View(
            codec, len(message), recovered, _likeness(recovered, pixels), painted, _likeness(painted, pixels)
        )

    return [view(codec) for codec in codecs]


def _received(codec: Codec, update: Array) -> tuple[bytes, Array]:
    """One sender's message, and the update as the receiver reads it from that message alone."""
    if not isinstance(codec, GroupCodec):
        return exchange(update, Round.open(codec, like=update), SecretKey.generate())
    # A run's second round is the first with words of the usual width.
    round_, message, masked, unmasked = next(islice(Pair(codec).run(update, like=update), 1, None))
    # A private codec must hold even when the other member helps to remove the mask. Under `Secure` the
    # attacker is given only the first lane, with the weight and the scales that decoding needs.
    words = unmasked if codec.private else [unmasked[0], *masked[1:]]
    return message, round_.scheme.decode(words, 1).total.reshape(update.shape)


def _layer_errors(pixels: F64) -> F64:
    """The loss's gradient at the first layer of an untrained tanh network, for an example of class 0."""
    generator = np.random.default_rng(0)
    first = generator.standard_normal((_UNITS, pixels.size)) / np.sqrt(pixels.size)
    second = generator.standard_normal((_CLASSES, _UNITS)) / np.sqrt(_UNITS)
    hidden = np.tanh(first @ pixels)
    odds = np.exp(second @ hidden)
    errors: F64 = (odds / odds.sum() - np.eye(_CLASSES)[0]) @ second * (1 - hidden**2)
    return errors


def _likeness(guess: F64, image: F64) -> float:
    return float(np.corrcoef(guess.ravel(), image.ravel())[0, 1]) if np.ptp(guess) else 0.0


def as_text(image: Array, width: int = 28) -> str:
    """The image in characters, which are twice as tall as they are wide."""
    step = -(-image.shape[1] // width)
    shown = image[:: 2 * step, ::step].astype(np.float64)
    shades = np.array(list(" .:-=+*#%@"))
    darkness = np.rint((shown - shown.min()) / (np.ptp(shown) or 1) * (len(shades) - 1)).astype(int)
    return "\n".join("".join(row) for row in shades[darkness])


def save_picture(path: Path, image: Array, seen: Sequence[View]) -> None:
    """The image, and beside it one column per codec: the receiver's view above the eavesdropper's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.5 * (len(seen) + 1) + 0.3, 3.9), layout="constrained")
    top, bottom = figure.subplots(2, len(seen) + 1)
    for axes in (*top, *bottom):
        axes.set(xticks=[], yticks=[])
    top[0].imshow(image, cmap="gray_r")
    top[0].set_title("training image", fontsize=9)
    bottom[0].axis("off")
    for view, above, below in zip(seen, top[1:], bottom[1:], strict=True):
        above.imshow(view.receiver, cmap="gray_r")
        above.set_title(f"{view.title}\n{view.message_bytes:,} bytes", fontsize=9)
        above.set_xlabel(f"likeness {view.receiver_likeness:.2f}", fontsize=9)
        below.imshow(view.eavesdropper, cmap="gray_r")
        below.set_xlabel(f"likeness {view.eavesdropper_likeness:.2f}", fontsize=9)
    top[1].set_ylabel("receiver")
    bottom[1].set_ylabel("eavesdropper")
    with atomic_file(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=110)
