"""Fine-tunes MiniLM with AdamW in a group of four, under `Plain` and under `Secure` or a compressor.

    python -m benchmarks.compression.bits_minilm full|lora BITS... [--seeds SEED...]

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

    def __init__(self, kind, seed):
        super().__init__()
        torch.manual_seed(seed)
        encoder = AutoModel.from_pretrained(MODEL, add_pooling_layer=False)
        adapters = LoraConfig(r=8, lora_alpha=16, target_modules=["query", "value"])
        self.encoder = get_peft_model(encoder, adapters) if kind == "lora" else encoder
        self.head = torch.nn.Linear(encoder.config.hidden_size, len(PACKAGES))

    def forward(self, ids, mask):
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


class Task:
    """The seed draws the lines, their owners, the head, the batches and the dropout."""

    def __init__(self, kind, seed):
        random = np.random.default_rng(seed)
        lines = [line for package in PACKAGES for line in lines_of(package, random)]
        encode = AutoTokenizer.from_pretrained(MODEL)
        self.tokens = encode(lines, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")
        labels, places = np.divmod(np.arange(len(lines)), TRAINING_LINES + TEST_LINES)
        training, self.test = (np.flatnonzero(test == (places >= TRAINING_LINES)) for test in (False, True))
        # Each member has a package of which it holds more than the others do.
        owners = np.where(
            random.random(training.size) < 0.3, labels[training], random.integers(MEMBERS, size=training.size)
        )
        self.rows = [training[owners == member] for member in range(MEMBERS)]
        self.labels, self.rate, self.seed = torch.tensor(labels), RATES[kind], seed
        self.model = Classifier(kind, seed)
        self.trained = {name: value for name, value in self.model.named_parameters() if value.requires_grad}
        self.start = {name: value.detach().clone() for name, value in self.trained.items()}

    def scores(self, chosen):
        return self.model(self.tokens["input_ids"][chosen], self.tokens["attention_mask"][chosen])

    def change(self, weights, member, number):
        self.model.train().load_state_dict(weights, strict=False)
        turn = self.seed * ROUNDS + number
        torch.manual_seed(turn * MEMBERS + member)
        optimiser = torch.optim.AdamW(self.trained.values(), self.rate * (1 - number / ROUNDS), fused=True)
        random = np.random.default_rng([turn, member])
        for batch in random.choice(self.rows[member], (STEPS, BATCH), replace=False):
            cross_entropy(self.scores(batch), self.labels[batch]).backward()
            optimiser.step()
            optimiser.zero_grad()
        return {name: value.detach() - weights[name] for name, value in self.trained.items()}

    def run(self, bits, options):
        """The test accuracy in percent, the test loss, and the bytes of a message and of a round."""
        weights, *sizes = federate(bits, options, self.start, list(map(len, self.rows)), ROUNDS, self.change)
        self.model.eval().load_state_dict(weights, strict=False)
        with torch.no_grad():
            found = torch.cat([self.scores(batch) for batch in self.test.reshape(-1, 100)])
        labels = self.labels[self.test]
        return (
            100 * float((found.argmax(1) == labels).double().mean()),
            float(cross_entropy(found, labels)),
            *sizes,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=RATES)
    add_choices(parser)
    options = parser.parse_args()
    print("| Bits | Accuracy, % | Each seed | Loss | Bytes a message | Bytes a round |\n" + "|---" * 6 + "|")
    for bits in options.bits:
        results = np.array([Task(options.kind, seed).run(bits, options) for seed in options.seeds])
        (accuracy, loss, up, down), each = results.mean(axis=0), results[:, 0].round(1).tolist()
        print(
            f"| {bits or 'plain'} | {accuracy:.2f} | {each} | {loss:.3f} | {up:,.0f} | {down:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
