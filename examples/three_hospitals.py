"""Three hospitals train one PyTorch model, with privacy for each patient at epsilon 3.

Each hospital's sender samples its patients, clips their gradients and adds its share of the noise. The
coordinator can read only the sum. Needs the `train` extra:

    python examples/three_hospitals.py
"""

import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import hushgrad as hg

HOSPITALS = ("north", "south", "east")
CODEC = hg.SecureDP(epsilon=3, delta=1e-6, rounds=60, clip=1.0, sampling=0.25)


def new_model():
    return nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))


class Hospital:
    """Its state folder holds the ledger, which keeps to the budget through any restart."""

    def __init__(self, images, labels, identity, group, coordinator, state):
        self.model = new_model()
        # Each row is a patient here. Where one has several rows, pass `people=` an identifier for each row.
        self.gradients = hg.person_gradients(self.model, nn.CrossEntropyLoss(), images, labels)
        self.sender = hg.Sender(CODEC, to=coordinator, identity=identity, group=group, state=state)

    def answer(self, weights, round_):
        round_.check_weights(weights)
        self.model.load_state_dict(weights)
        return self.sender.send(self.gradients, round_)


def train(model, hospitals, group, key):
    """The coordinator's side. The mean of the gradients goes to an ordinary optimiser."""
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.7)
    round_ = hg.Round.open(CODEC, like=model.state_dict(), group=group)
    for _ in range(CODEC.rounds):
        receiver = hg.Receiver(round_, key)
        for hospital in hospitals:
            receiver.add(hospital.answer(model.state_dict(), round_))
        mean = receiver.mean()
        for name, weight in model.named_parameters():
            weight.grad = mean[name]
        optimiser.step()
        round_ = receiver.next_round(model.state_dict())


def main(folder):
    images, labels = load_digits(return_X_y=True)
    # Pixels run from 0 to 16. Scaling by statistics of the records would leak outside the budget.
    images, labels = torch.tensor(images / 8 - 0.6, dtype=torch.float32), torch.tensor(labels)
    order = torch.randperm(len(labels))
    test, shares = order[:357], order[357:].chunk(len(HOSPITALS))

    key, identities = hg.SecretKey.generate(), {name: hg.SecretKey.generate() for name in HOSPITALS}
    group = hg.Group({name: identity.public_key for name, identity in identities.items()})
    hospitals = [
        Hospital(images[rows], labels[rows], identities[name], group, key.public_key, folder / name)
        for name, rows in zip(HOSPITALS, shares, strict=True)
    ]
    model = new_model()
    train(model, hospitals, group, key)

    accuracy = (model(images[test]).argmax(1) == labels[test]).float().mean().item()
    epsilon = max(hospital.sender.spent for hospital in hospitals)
    print(f"Accuracy {accuracy:.1%}, at epsilon {epsilon:g} and delta {CODEC.delta:g} for each patient.")
    return accuracy, hospitals


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
