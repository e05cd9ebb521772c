import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.sparse import csr_array
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

import hushgrad as hg
from support.gradients import assert_gradients, each_gradient

ROWS = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
FLAGS, LABELS = ROWS[:, 0] > 0, torch.tensor([0, 1, 1, 0, 1, 0])
FRAME = pd.DataFrame(ROWS.double().numpy(), index=list("uvwxyz")).assign(flag=FLAGS.numpy())
WHOLE = torch.cat([ROWS, FLAGS[:, None]], 1)
PEOPLE = list("abacbd")
OWN = [[0, 2], [1, 4], [3], [5]]


class Two(nn.Linear):
    def forward(self, rows, flags):
        return super().forward(torch.cat([rows, flags[:, None]], 1))


class Whole(Two):
    def forward(self, batch):
        return super().forward(*(batch.values() if isinstance(batch, dict) else batch))


class Watched(Dataset):
    def __init__(self, item):
        self.item, self.read = item, []

    def __len__(self):
        return 6

    def __getitem__(self, row):
        self.read.append(row)
        return self.item(row)


ITEMS = [{"rows": ROWS[i].tolist(), "flags": bool(FLAGS[i]), "labels": int(LABELS[i])} for i in range(6)]
# The model, the inputs, the targets and the collate function.
FORMS = {
    "pandas": (nn.Linear, FRAME, pd.Series(LABELS.numpy()), None),
    "a category's codes": (nn.Linear, FRAME, pd.Series(list("abbaba"), dtype="category").cat.codes, None),
    "polars": (nn.Linear, pl.DataFrame(WHOLE.numpy()), pl.Series(LABELS.numpy()), None),
    "lists": (nn.Linear, WHOLE.tolist(), LABELS.tolist(), None),
    "series of arrays": (nn.Linear, pd.Series(list(WHOLE.numpy())), LABELS, None),
    "tuple": (Two, (ROWS, FLAGS.numpy()), LABELS, None),
    "tuple with targets": (Two, (ROWS, FLAGS, LABELS), None, None),
    "dict": (Two, {"flags": FLAGS, "rows": ROWS}, LABELS, None),
    "dict with labels": (Two, {"flags": FLAGS, "rows": ROWS, "labels": LABELS}, None, None),
    "dict with label": (Two, {"flags": FLAGS, "rows": ROWS, "label": LABELS}, None, None),
    "sparse items": (nn.Linear, range(6), None, lambda rows: (WHOLE[rows].to_sparse(), LABELS[rows])),
    "one dict": (Whole, {"a": ROWS, "b": FLAGS}, LABELS, None),
    "one tuple": (Whole, (ROWS, FLAGS), LABELS, None),
    "dataset": (nn.Linear, TensorDataset(WHOLE, LABELS), None, None),
    "dataset of three": (Two, TensorDataset(ROWS, FLAGS, LABELS), None, default_collate),
    "dataset and targets": (nn.Linear, Watched(WHOLE.numpy().__getitem__), LABELS, None),
    "list of dicts": (Two, ITEMS, None, None),
    "collate": (nn.Linear, range(6), None, lambda rows: (WHOLE[rows], LABELS[rows].numpy())),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_rows_gives_the_same_gradients(name):
    kind, inputs, targets, collate = FORMS[name]
    model = kind(4, 2)
    update = hg.person_gradients(
        model, cross_entropy, inputs, targets, people=pd.Series(PEOPLE), collate=collate
    )
    losses = (cross_entropy(nn.Linear.forward(model, WHOLE[rows]), LABELS[rows]) for rows in OWN)
    assert_gradients(model, update, losses, together=name != "sparse items")


def test_a_dataset_is_read_only_for_the_people_drawn_and_collated_for_one_at_a_time():
    model, items, collated = nn.Linear(3, 2), Watched(lambda row: row), []

    def collate(rows):
        collated.append(rows)
        return ROWS[rows], LABELS[rows]

    update = hg.person_gradients(model, cross_entropy, items, people=PEOPLE, collate=collate)
    assert items.read == []
    assert len(each_gradient(model, update, [1, 3])) == 2
    assert sorted(items.read) == [1, 4, 5] and sorted(collated) == [[1, 4], [5]]


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(()).item()])
def test_augmentations_neither_follow_nor_move_the_callers_seeds(draw):
    def seeded(then):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return then(), draw()

    model = nn.Linear(3, 2)
    update = hg.person_gradients(model, cross_entropy, Watched(lambda row: (ROWS[row] * draw(), 0)))
    (first, after), (second, _) = (seeded(lambda: each_gradient(model, update, [0])) for _ in range(2))
    assert (first != second).any() and after == seeded(list)[1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 2, batch_first=True)

    def forward(self, series):
        return self.gru(series)[1][-1]


@pytest.mark.parametrize("packed", [False, True])
def test_a_gru_reads_series_of_any_length(packed):
    model, series = Recurrent(), [torch.randn(length, 3) for length in (3, 1, 7, 3, 2, 5)]
    collate = (lambda own: pack_sequence(own, enforce_sorted=False)) if packed else None
    update = hg.person_gradients(model, cross_entropy, series, LABELS, collate=collate)
    assert_gradients(model, update, (cross_entropy(model(series[i][None]), LABELS[[i]]) for i in range(6)))


@pytest.mark.parametrize(
    ("inputs", "targets", "options", "cause"),
    [
        (DataLoader(TensorDataset(ROWS)), None, {}, "is a DataLoader"),
        (ROWS.to_sparse(), LABELS, {}, "is a sparse matrix"),
        (csr_array(ROWS.numpy()), LABELS, {}, "is a sparse matrix"),
        (iter(ROWS), LABELS, {}, "must have a length"),
        (torch.utils.data.ChainDataset([]), None, {}, "define `__len__` and `__getitem__`"),
        (type("Sized", (torch.utils.data.Dataset,), {"__len__": lambda _: 6})(), None, {}, "by index"),
        (TensorDataset, None, {}, "not a class"),
        ("rows.csv", None, {}, "not a str"),
        ({"train": TensorDataset(ROWS)}, None, {}, "'train' must hold .* type TensorDataset"),
        ({"input": ROWS, "text": list("abcdef")}, LABELS, {}, "'text' must hold only numbers"),
        (FRAME.assign(name="ann"), LABELS, {}, "'inputs' must hold only numbers"),
        (ROWS, pd.Series(list("abcdef")), {}, "'targets' must hold only numbers"),
        ((ROWS, FLAGS[:5]), LABELS, {}, "has 5 entries"),
        (ROWS, None, {}, "`loss` needs `targets`"),
        (ROWS, LABELS, {"collate": default_collate}, "`collate` needs a Dataset"),
        ({"input": ROWS, "typo": ROWS}, LABELS, {}, "fails on made-up"),
        (WHOLE, LABELS, {}, r"made-up inputs of shape \[1, 4\]"),
        ({}, LABELS, {}, "holds no column"),
    ],
)
def test_what_cannot_work_is_refused_when_it_is_set_up(inputs, targets, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hg.person_gradients(nn.Linear(3, 2), cross_entropy, inputs, targets, **options)


def test_a_model_with_a_loss_of_its_own_is_given_the_targets_as_its_labels():
    class Own(nn.Linear):
        def forward(self, rows, scale=1, labels=None):
            return cross_entropy(super().forward(scale * rows), labels)

    model = Own(3, 2)
    losses = (model(ROWS[[row]], labels=LABELS[[row]]) for row in range(6))
    assert_gradients(model, hg.person_gradients(model, None, ROWS, LABELS), losses)


def test_a_model_without_a_loss_of_its_own_needs_one():
    with pytest.raises(ValueError, match="returns no loss"):
        hg.person_gradients(nn.Linear(3, 2), None, ROWS)


def test_a_datasets_loss_is_tried_at_the_first_draw():
    model = nn.Linear(3, 2)
    update = hg.person_gradients(
        model, lambda z, y: cross_entropy(z @ z.T, torch.arange(len(z))), TensorDataset(ROWS, LABELS)
    )
    with pytest.raises(ValueError, match="compares rows"):
        each_gradient(model, update)
