"""Runs the manual's recipes for private fine-tuning as they are written, on the real pretrained models.

Each person's gradient is compared with autograd's on the rows as a whole batch pads them, without dropout.

    python -m benchmarks.person.recipes
"""

import re
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import hushgrad as hg
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.model.weights.layout import Layout

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "private-fine-tuning.md"
NO_CLIP = 1e9


def classifier_losses(model, batch, labels, **_):
    for row, label in enumerate(labels):
        yield model(**{key: each[[row]] for key, each in batch.items()}, labels=torch.tensor([label])).loss


def language_losses(model, notes, collate, **_):
    for rows in [0, 1], [2]:
        yield model(**{key: each[rows] for key, each in collate(notes).items()}).loss


def picture_losses(model, pictures, **_):
    for picture, label in pictures:
        yield cross_entropy(model(picture[None]).logits, label[None])


def largest_error(model, gradients, losses):
    """Over the people, as a share of the gradient's norm."""
    layout, weights, errors = Layout.of(model), dict(model.named_parameters(remove_duplicate=False)), []
    layout = layout.at_rest()
    for person, loss in enumerate(losses):
        parts = torch.autograd.grad(loss, [weights[entry.name] for entry in layout.sent])
        expected = torch.cat([part.ravel() for part in parts]).numpy()
        found = clipped_sum(hg.PerPerson(gradients.batches(np.array([person]))), layout, NO_CLIP, 1).total
        errors.append(np.linalg.norm(NO_CLIP * found - expected) / np.linalg.norm(expected))
    return max(errors)


def main():
    text, language, pictures, rounds = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    with_batch_norm = re.sub(r"for name, layer.*?\n\n", "", pictures, flags=re.DOTALL).replace(
        "train()", "eval()"
    )
    names = {}
    for title, recipe, losses in [
        ("MiniLM with LoRA", text, classifier_losses),
        ("All of MiniLM", re.sub("model = get_peft_model.*", "", text), classifier_losses),
        ("distilgpt2 with LoRA", language, language_losses),
        ("ResNet-18 with GroupNorm", pictures, picture_losses),
        ("ResNet-18 with BatchNorm in `eval()`", with_batch_norm, picture_losses),
    ]:
        exec(recipe, names)
        exec(rounds, names)  # LoRA's second factors then are no longer zero
        error = largest_error(names["model"].eval(), names["gradients"], losses(**names))
        print(f"| {title} | {names['round_'].layout.size:,} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
