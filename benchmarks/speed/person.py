"""A whole `SecureDP` send, gradients included, beside a step of Opacus in each of its modes. One thread.

The send draws its sample, in a group of 10. Opacus is handed its batch, and uses its ordinary generator.
For MiniLM, which is downloaded, both have the same 32 texts.
`gpu` runs only when it is named. It downloads nothing, and gives wall times with no limit on threads.

    python -m benchmarks.speed.person [small] [lora] [all]
    python -m benchmarks.speed.person gpu
"""

import copy
import statistics
import sys
import time
import warnings
from pathlib import Path

import torch
from opacus import PrivacyEngine
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BertConfig

import hushgrad as hg
from benchmarks.person.sites import new_sites, tanh_network
from benchmarks.timing import Row

FEATURES, MEMBERS, TURNS, CALLS_A_TURN = 100, 10, 6, 3
MODES = ("hooks", "ghost", "ew", "functorch")
MINILM, TEXTS, TOKENS, TEXT_TURNS = "sentence-transformers/all-MiniLM-L6-v2", 32, 64, 5
LICENCE = Path(__file__).parents[2] / "LICENSE"


def linear():
    return nn.Linear(FEATURES, 2)


def mlp():
    return nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 2))


# A name, the model, a row's shape, the site's rows, and the mean batch.
CASES = [
    *(
        (name, build, (FEATURES,), 4096, batch)
        for name, build in [("linear", linear), ("MLP", mlp)]
        for batch in (256, 1024, 4096)
    ),
    *(("MNIST network", tanh_network, (1, 28, 28), 6000, batch) for batch in (100, 500)),
]


def sending(model, update, batch):
    """A function that sends once. Its rounds have the narrowed words of a run under way."""
    codec = hg.SecureDP(epsilon=3, rounds=600, clip=1, sampling=batch / update.people)
    key, group, senders = new_sites(codec, MEMBERS)
    round_ = hg.Round.open(codec, like=model, group=group)
    receiver = hg.Receiver(round_, key)
    for sender in senders:
        own = update if batch != TEXTS or sender is senders[0] else hg.PerPerson([])
        receiver.add(sender.send(own, round_))
    rounds = [receiver.next_round(None) for _ in range(TURNS * CALLS_A_TURN)]
    return lambda: senders[0].send(update, rounds.pop())


def stepping(model, inputs, targets, mode, **keywords):
    loss = nn.CrossEntropyLoss()
    model, optimiser, *rest = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=0.01),
        criterion=loss,
        data_loader=DataLoader(TensorDataset(targets), batch_size=len(targets)),
        noise_multiplier=1,
        max_grad_norm=1,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    loss = rest[0] if mode == "ghost" else loss

    def step():
        optimiser.zero_grad()
        loss(model(inputs, **keywords).logits if keywords else model(inputs), targets).backward()
        optimiser.step()

    return step


def gpu_clock():
    torch.cuda.synchronize()
    return time.perf_counter()


def median_seconds(calls, turns=TURNS, calls_a_turn=CALLS_A_TURN, clock=time.process_time):
    """Each call's median time. They take turns, so that a busy moment counts against all."""
    times = {name: [] for name in calls}
    for _ in range(turns):
        for name, call in calls.items():
            for _ in range(calls_a_turn):
                start = clock()
                call()
                times[name].append(clock() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def row(work, times):
    mode = min(times.keys() - {"send"}, key=times.get)
    return Row(f"SecureDP send, {work}", times["send"], f"Opacus, `{mode}`", times[mode])


def small_rows():
    for name, build, shape, people, batch in CASES:
        model, inputs, targets = build(), torch.randn(people, *shape), torch.randint(2, (people,))
        calls = {mode: stepping(build(), inputs[:batch], targets[:batch], mode) for mode in MODES}
        calls["send"] = sending(
            model, hg.person_gradients(model, nn.CrossEntropyLoss(), inputs, targets), batch
        )
        yield row(f"{name}, batch {batch:,}", median_seconds(calls))


def text_batches():
    """Passages of the Apache licence that fill every row, and its sentences, which do not."""
    tokenizer, text = AutoTokenizer.from_pretrained(MINILM), " ".join(LICENCE.read_text().split())
    passages = [text[200 * row :][:1000] for row in range(TEXTS)]
    for texts in passages, [each for each in text.split(". ") if " " in each][:TEXTS]:
        yield tokenizer(texts, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")


def text_rows(model, lora, batches):
    """Each of the `batches` comes with its `padded_to`."""
    if lora:
        model = get_peft_model(model, LoraConfig(r=8, target_modules=["query", "value"], task_type="SEQ_CLS"))
    on_gpu = model.device.type == "cuda"
    clock = gpu_clock if on_gpu else time.process_time
    modes, labels = MODES, torch.arange(TEXTS, device=model.device) % 2
    for batch, padded_to in batches:
        # Opacus needs positions for each row, where the model would broadcast them.
        keywords = {**batch, "position_ids": torch.arange(TOKENS).repeat(TEXTS, 1)}
        keywords = {name: column.to(model.device) for name, column in keywords.items()}
        inputs, calls, first = keywords.pop("input_ids"), {}, {}
        for mode in modes:
            try:
                calls[mode] = stepping(copy.deepcopy(model).train(), inputs, labels, mode, **keywords)
                first |= median_seconds({mode: calls[mode]}, 1, 1, clock)
            except Exception as error:
                print(f"Opacus's `{mode}` fails: {error!s:.80}", file=sys.stderr)
        # On a processor, a mode that is far behind at its first step is not worth minutes and gigabytes.
        modes = [mode for mode in first if on_gpu or first[mode] < 1.5 * min(first.values())]
        calls = {mode: calls[mode] for mode in modes}
        gradients = hg.person_gradients(model.train(), None, batch, labels, padded_to=padded_to)
        calls["send"] = sending(model, gradients, TEXTS)
        work = f"{'MiniLM with LoRA' if lora else 'all of MiniLM'}, {TEXTS} texts of "
        work += f"{batch['attention_mask'].sum() / TEXTS:.0f} tokens on average"
        work += ", with `padded_to`" if padded_to else ""
        yield row(work, median_seconds(calls, TEXT_TURNS, 1, clock))


def minilm_rows(lora):
    model = AutoModelForSequenceClassification.from_pretrained(MINILM)
    return text_rows(model, lora, [(batch, None) for batch in text_batches()])


def gpu_rows():
    """MiniLM's shape, with random weights and tokens."""
    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    tokens = torch.randint(config.vocab_size, (TEXTS, TOKENS))
    full, ragged = (
        {"input_ids": tokens, "attention_mask": (torch.arange(TOKENS) < lengths[:, None]).long()}
        for lengths in (torch.linspace(least, TOKENS, TEXTS).round() for least in (TOKENS, TOKENS // 4))
    )
    for lora in True, False:
        model = AutoModelForSequenceClassification.from_config(config).cuda()
        yield from text_rows(model, lora, [(full, None), (ragged, None), (ragged, TOKENS)])


PARTS = {"small": small_rows, "lora": lambda: minilm_rows(lora=True), "all": lambda: minilm_rows(lora=False)}


def rows(parts=PARTS):
    warnings.simplefilter("ignore")
    for part in parts:
        yield from gpu_rows() if part == "gpu" else PARTS[part]()


if __name__ == "__main__":
    if "gpu" not in sys.argv:
        torch.set_num_threads(1)
    for each in rows(sys.argv[1:] or PARTS):
        times = f"{1e3 * each.ours_seconds:.1f} ms | {each.peer}, {1e3 * each.peer_seconds:.1f} ms"
        print(f"| {each.work} | {times} | {each.ratio:.2f} |", flush=True)
