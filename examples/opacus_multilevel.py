"""Record-level privacy from Opacus, then small and sealed updates from `Multilevel`.

With only a few institutions, noise that hides a whole client drowns the update. What needs hiding is each
record, and DP-SGD does that. Compressing its result afterwards spends no more privacy.

    pip install opacus
    python examples/opacus_multilevel.py
"""

import torch
from opacus import PrivacyEngine
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import hushgrad as hg

HOSPITALS, ROUNDS = 3, 15
EPSILON, DELTA = 8.0, 1e-5
CODEC = hg.Multilevel(bits=1)


def new_model():
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))


class Hospital:
    """Keeps one privacy engine and one sender for the whole run: both carry state from round to round."""

    def __init__(self, records, receiver_key):
        self.model = new_model()
        self.engine = PrivacyEngine(accountant="rdp")
        self.private_model, self.optimiser, self.batches = self.engine.make_private_with_epsilon(
            module=self.model,
            optimizer=torch.optim.SGD(self.model.parameters(), lr=1.0),
            data_loader=DataLoader(records, batch_size=120),
            target_epsilon=EPSILON,
            target_delta=DELTA,
            epochs=ROUNDS,
            max_grad_norm=1.0,
        )
        self.sender = hg.Sender(CODEC, to=receiver_key)

    def answer(self, weights, round_):
        self.model.load_state_dict(weights)
        for images, labels in self.batches:
            self.optimiser.zero_grad()
            nn.functional.cross_entropy(self.private_model(images), labels).backward()
            self.optimiser.step()
        # `self.model` shares its parameters with Opacus's wrapper, and has the server's names for them.
        return self.sender.send(hg.subtract(self.model.state_dict(), weights), round_)


def main():
    images, labels = load_digits(return_X_y=True)
    # Pixels run from 0 to 16. Scaling by statistics of the records would leak outside the budget.
    images, labels = torch.tensor(images / 8 - 0.5, dtype=torch.float32), torch.tensor(labels)
    order = torch.randperm(len(labels))
    test, shares = order[:357], order[357:].chunk(HOSPITALS)

    key, model = hg.SecretKey.generate(), new_model()
    hospitals = [Hospital(TensorDataset(images[rows], labels[rows]), key.public_key) for rows in shares]
    uploaded = 0
    for _ in range(ROUNDS):
        weights = model.state_dict()
        round_ = hg.Round.open(CODEC, like=weights)
        receiver = hg.Receiver(round_, key)
        for hospital in hospitals:
            message = hospital.answer(weights, round_)
            receiver.add(message)
            uploaded += len(message)
        model.load_state_dict(hg.add(weights, receiver.mean()))

    accuracy = (model(images[test]).argmax(1) == labels[test]).float().mean().item()
    epsilon = max(hospital.engine.get_epsilon(DELTA) for hospital in hospitals)
    smaller = 4 * round_.layout.size * HOSPITALS * ROUNDS / uploaded
    print(f"Accuracy {accuracy:.1%}, at epsilon {epsilon:.2f} and delta {DELTA} for each record.")
    print(f"Uploads were {smaller:.1f} times smaller than float32.")
    return accuracy, epsilon, smaller


if __name__ == "__main__":
    main()
