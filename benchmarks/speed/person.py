"""A whole `SecureDP` send, gradients included, beside a step of Opacus in each of its modes. One thread.

The send draws its sample, in a group of 10. Opacus is handed its batch, and uses its ordinary generator.
"""

import statistics
import time
import warnings

import torch
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import hushgrad as hg
from benchmarks.person.sites import new_sites, tanh_network
from benchmarks.timing import Row

FEATURES, MEMBERS, TURNS, CALLS_A_TURN = 100, 10, 12, 5
MODES = ("hooks", "ghost", "ew", "functorch")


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


def sending(model, inputs, targets, batch):
    """A function that sends once. Its rounds have the narrowed words of a run under way."""
    codec = hg.SecureDP(epsilon=3, rounds=600, clip=1, sampling=batch / len(inputs))
    key, group, senders = new_sites(codec, MEMBERS)
    update = hg.person_gradients(model, nn.CrossEntropyLoss(), inputs, targets)
    round_ = hg.Round.open(codec, like=model.state_dict(), group=group)
    receiver = hg.Receiver(round_, key)
    for sender in senders:
        receiver.add(sender.send(update, round_))
    rounds = [receiver.next_round(None) for _ in range(TURNS * CALLS_A_TURN)]
    return lambda: senders[0].send(update, rounds.pop())


def stepping(model, inputs, targets, mode):
    loss = nn.CrossEntropyLoss()
    model, optimiser, *rest = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.01),
        criterion=loss,
        data_loader=DataLoader(TensorDataset(inputs, targets), batch_size=len(inputs)),
        noise_multiplier=1,
        max_grad_norm=1,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    loss = rest[0] if mode == "ghost" else loss

    def step():
        optimiser.zero_grad()
        loss(model(inputs), targets).backward()
        optimiser.step()

    return step


def median_seconds(calls):
    """Each call's median processor time. They take turns, so that a busy moment counts against all."""
    times = {name: [] for name in calls}
    for _ in range(TURNS):
        for name, call in calls.items():
            for _ in range(CALLS_A_TURN):
                start = time.process_time()
                call()
                times[name].append(time.process_time() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def rows():
    warnings.simplefilter("ignore")
    for name, build, shape, people, batch in CASES:
        inputs, targets = torch.randn(people, *shape), torch.randint(2, (people,))
        calls = {mode: stepping(build(), inputs[:batch], targets[:batch], mode) for mode in MODES}
        times = median_seconds(calls | {"send": sending(build(), inputs, targets, batch)})
        mode = min(MODES, key=times.get)
        yield Row(f"SecureDP send, {name}, batch {batch:,}", times["send"], f"Opacus, `{mode}`", times[mode])
