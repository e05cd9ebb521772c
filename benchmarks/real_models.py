"""Takes three real models through federated rounds under every codec, and evaluates the result.

python -m benchmarks.real_models MNIST_FOLDER [--only resnet18|distilgpt2|lora]

Needs `transformers` and `peft`, and downloads two models from Hugging Face.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.nn.functional import cross_entropy, interpolate
from transformers import AutoModelForCausalLM

import hushgrad as hg
from benchmarks.resnet import pretrained_resnet18
from benchmarks.updates import batches, change_by_training, digits, tokens

CLIENTS = 2
GPT2 = "distilbert/distilgpt2"
CODECS = [
    hg.Plain(),
    hg.Ternary(),
    hg.Multilevel(bits=1),
    hg.SqSGD(epsilon=400, clip=0.1),
    hg.Private(epsilon=400, clip=0.1),
]


@dataclass
class Case:
    """`train` takes a client's number and trains the model in place. `score` gives the value of `metric`.

    For a model with BatchNorm, `inputs` gives a client's batches to measure the statistics on.
    """

    model: nn.Module
    rounds: int
    train: Callable[[int], None]
    metric: str
    score: Callable[[], float]
    inputs: Callable[[int], tuple] | None = None


def resnet18(mnist):
    """The ImageNet model, with its BatchNorm layers and a new head, on digits enlarged to 32x32."""
    model = pretrained_resnet18()
    model.fc = nn.Linear(512, 10)
    images, labels = digits(mnist)
    images, labels = interpolate(images[:5000], 32, mode="bilinear").expand(-1, 3, -1, -1), labels[:5000]

    def train(client):
        own = slice(1000 + client, None, CLIENTS)
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)
        change_by_training(model, optimiser, batches(images[own], labels[own], steps=12))

    def score():
        return (model(images[:1000]).argmax(1) == labels[:1000]).float().mean().item()

    return Case(
        model, 3, train, "accuracy", score, lambda client: images[1000 + client :: CLIENTS][:512].split(64)
    )


def language_case(model, rounds, rate):
    """Each client has a part of the Apache licence. Every fourth passage is held out."""
    passages = tokens(GPT2, 56, 32)
    held_out, training = passages[::4], passages[torch.arange(56) % 4 > 0]

    def loss(rows):
        logits = model(rows).logits[:, :-1].float()
        return cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    def train(client):
        optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=rate)
        for rows in training.chunk(CLIENTS)[client].split(7):
            optimiser.zero_grad()
            loss(rows).backward()
            optimiser.step()

    return Case(model, rounds, train, "loss", lambda: loss(held_out).item())


def distilgpt2(mnist):
    """All of distilgpt2 in bfloat16. Its output layer is tied to its embedding."""
    return language_case(AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.bfloat16), 1, 3e-4)


def lora(mnist):
    """Rank-8 adapters on the attention of a frozen distilgpt2."""
    adapters = LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)
    return language_case(get_peft_model(AutoModelForCausalLM.from_pretrained(GPT2), adapters), 3, 5e-3)


def federate(case, round_):
    """Run the case's rounds, leave the result in its model, and return the last message's size."""
    model, codec, key = case.model, round_.codec, hg.SecretKey.generate()
    budget = case.rounds * codec.epsilon if codec.private else None
    senders = [hg.Sender(codec, to=key.public_key, budget=budget, state=hg.Memory()) for _ in range(CLIENTS)]
    weights = hg.copy_weights(model)
    for _ in range(case.rounds):
        receiver, base = hg.Receiver(round_, key), hg.copy_weights(model)
        for client, sender in enumerate(senders):
            model.train().load_state_dict(base)
            case.train(client)
            message = sender.send(hg.subtract(model, base), round_)
            receiver.add(message)
        weights = hg.add(weights, receiver.mean())
        check(weights, round_.layout)
        model.load_state_dict(weights)
        round_ = receiver.next_round(model)
    if case.inputs:
        receiver = hg.Receiver(round_ := hg.Round.open(codec, like=hg.statistics(model)), key)
        for client, sender in enumerate(senders):
            receiver.add(sender.send(hg.statistics(model, case.inputs(client)), round_))
        model.load_state_dict(receiver.mean(), strict=False)
    return len(message)


def check(weights, layout):
    for entry in layout.entries:
        tensor = weights[entry.name]
        assert tensor.isfinite().all(), entry.name
        if entry.role == "tied":
            assert torch.equal(tensor, weights[entry.source]), entry.name
        if entry.name.endswith("running_var"):
            assert (tensor >= 0).all(), entry.name


def evaluate(case):
    case.model.eval()
    with torch.no_grad():
        return f"{case.metric} {case.score():.3f}"


def compare(name, case):
    start = {name: tensor.clone() for name, tensor in case.model.state_dict().items()}
    print(f"{name}, {case.rounds} rounds; at the start: {evaluate(case)}", flush=True)
    for codec in CODECS:
        torch.manual_seed(0)
        case.model.load_state_dict(start)
        try:
            round_ = hg.Round.open(codec, like=case.model)
        except ValueError as refusal:
            print(f"  {codec.name:<10} refused: {refusal}", flush=True)
            continue
        size, end = federate(case, round_), case.model.state_dict()
        assert all(end[entry.name].equal(start[entry.name]) for entry in round_.layout.with_role("frozen"))
        print(
            f"  {codec.name:<10} {evaluate(case)}  {round_.layout.size:,} values in {size:,} bytes",
            flush=True,
        )


def main():
    cases = {make.__name__: make for make in (resnet18, distilgpt2, lora)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--only", choices=cases)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else cases:
        torch.manual_seed(0)
        compare(name, cases[name](arguments.mnist))


if __name__ == "__main__":
    main()
