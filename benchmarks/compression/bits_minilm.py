"""Fine-tunes MiniLM with AdamW in a group of four, under `Plain` and under `Secure` or a compressor.

    python -m benchmarks.compression.bits_minilm full|lora BITS...

The task is to tell which installed package a docstring's first line is from. 0 bits stands for `Plain`.
Needs `transformers` and `peft`, and downloads the model from Hugging Face.
"""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from transformers import AutoModel, AutoTokenizer

from benchmarks.compression.bits_runs import add_choices, federate

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ("matplotlib", "sklearn", "flwr", "polars")
MEMBERS, ROUNDS, STEPS, BATCH, TOKENS = 4, 20, 2, 12, 14
TRAINING_LINES, TEST_LINES = 400, 300  # of each package
RATES = {"full": 3e-4, "lora": 5e-3}
FIRST_LINE = re.compile(r':\n\s+r?"""\s*([A-Z][\w ,\'-]{25,}\.)')


def lines_of(package, random):
    files = sorted(Path(find_spec(package).origin).parent.rglob("*.py"))
    lines = sorted({line for file in files for line in FIRST_LINE.findall(file.read_text("utf-8"))})
    return random.choice(lines, TRAINING_LINES + TEST_LINES, replace=False).tolist()


class Classifier(torch.nn.Module):
    """A linear layer on the mean of the tokens' states, which is how MiniLM embeds a sentence."""

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        encoder = AutoModel.from_pretrained(MODEL, add_pooling_layer=False)
        adapters = LoraConfig(r=8, lora_alpha=16, target_modules=["query", "value"])
        self.encoder = get_peft_model(encoder, adapters) if kind == "lora" else encoder
        self.head = torch.nn.Linear(encoder.config.hidden_size, len(PACKAGES))

    def forward(self, ids, mask):
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def compare(kind, options):
    random = np.random.default_rng(0)
    lines = [line for package in PACKAGES for line in lines_of(package, random)]
    encode = AutoTokenizer.from_pretrained(MODEL)
    tokens = encode(lines, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")
    labels, places = np.divmod(np.arange(len(lines)), TRAINING_LINES + TEST_LINES)
    training, test = np.flatnonzero(places < TRAINING_LINES), np.flatnonzero(places >= TRAINING_LINES)
    # Each member has a package of which it holds more than the others do.
    owners = np.where(
        random.random(training.size) < 0.3, labels[training], random.integers(MEMBERS, size=training.size)
    )
    rows = [training[owners == member] for member in range(MEMBERS)]
    model = Classifier(kind)
    trained = {name: value for name, value in model.named_parameters() if value.requires_grad}
    start = {name: value.detach().clone() for name, value in trained.items()}

    def scores(chosen):
        return model(tokens["input_ids"][chosen], tokens["attention_mask"][chosen])

    def train(weights, member, number):
        model.train().load_state_dict(weights, strict=False)
        torch.manual_seed(number * MEMBERS + member)
        optimiser = torch.optim.AdamW(trained.values(), RATES[kind] * (1 - number / ROUNDS), fused=True)
        for batch in np.random.default_rng([number, member]).choice(
            rows[member], (STEPS, BATCH), replace=False
        ):
            cross_entropy(scores(batch), torch.tensor(labels[batch])).backward()
            optimiser.step()
            optimiser.zero_grad()
        return {name: value.detach() - weights[name] for name, value in trained.items()}

    print(f"{kind}: {sum(value.numel() for value in start.values()):,} values")
    print("| Bits | Accuracy, % | Loss | Bytes a message | Bytes a round |\n|---|---|---|---|---|")
    for bits in options.bits:
        weights, up, down = federate(bits, options, start, list(map(len, rows)), ROUNDS, train)
        model.eval().load_state_dict(weights, strict=False)
        with torch.no_grad():
            found = torch.cat([scores(batch) for batch in test.reshape(-1, 100)])
        right, loss = (
            found.argmax(1).numpy() == labels[test],
            cross_entropy(found, torch.tensor(labels[test])),
        )
        print(
            f"| {bits or 'plain'} | {100 * right.mean():.1f} | {loss:.3f} | {up:,.0f} | {down:,.0f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=RATES)
    add_choices(parser)
    arguments = parser.parse_args()
    compare(arguments.kind, arguments)


if __name__ == "__main__":
    main()
