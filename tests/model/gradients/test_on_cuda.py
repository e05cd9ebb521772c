"""Per-sample gradients on a GPU: they are autograd's, and no person changes a bit of another's."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.nn.functional import binary_cross_entropy, cross_entropy

import hushgrad as hg
from benchmarks.person import rounding
from hushgrad.model.gradients import backprop
from hushgrad.model.gradients.rows.case import leaves, mapped
from support.gradients import assert_gradients, by_autograd, each_gradient, trained
from support.groups import Consortium

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

GPU, PEOPLE, TOKENS = "cuda", 12, 200
# Of a person's gradient, relative to its norm.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.1}
each_pass = pytest.mark.parametrize("batch_size", [16, 1], ids=["together", "alone"])


def linear():
    return nn.Linear(50, 3), torch.randn(PEOPLE, 50)


def cnn():
    first = nn.Conv2d(3, 32, 5, padding=2), nn.GroupNorm(4, 32), nn.Tanh(), nn.AvgPool2d(2)
    second = nn.Conv2d(32, 32, 3), nn.Tanh(), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(288, 3)
    return nn.Sequential(*first, *second), torch.randn(PEOPLE, 3, 32, 32)


class Recurrent(nn.LSTM):
    def forward(self, series):
        return super().forward(series)[0][:, -1]


def recurrent():
    return Recurrent(4, 3, batch_first=True), torch.randn(PEOPLE, 9, 4)


def transformer():
    """Its few words repeat, so that many terms meet in each row of the embeddings' gradient."""
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=9, num_labels=3, **sizes, **no_dropout))
    mask = torch.arange(TOKENS) < TOKENS - 1 - 30 * (torch.arange(PEOPLE)[:, None] % 3)
    return model, {"input_ids": torch.randint(1, 9, mask.shape), "attention_mask": mask.long()}


def lora():
    model, rows = transformer()
    return get_peft_model(model, LoraConfig(r=4, init_lora_weights=False)), rows


each_model = pytest.mark.parametrize("build", [linear, cnn, recurrent, transformer, lora])


def loss(outputs, labels):
    return cross_entropy(getattr(outputs, "logits", outputs), labels)


def site(build, dtype=torch.float32):
    model, rows = build()
    return model.to(GPU, dtype), rows, torch.arange(PEOPLE) % 3


def losses(model, rows, labels, precision=contextlib.nullcontext):
    """By plain PyTorch, for one person at a time."""
    like = next(model.parameters())
    rows = mapped(lambda each: each.to(like if each.is_floating_point() else GPU), rows)
    for person in range(len(labels)):
        own = mapped(lambda each, person=person: each[[person]], rows)
        with precision():
            found = loss(model(**own) if isinstance(own, dict) else model(own), labels[[person]].to(GPU))
        yield found


@contextlib.contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
            yield
    finally:
        torch.set_float32_matmul_precision("highest")


PRECISIONS = {
    "float32": lambda: torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    "tf32": tf32,
    "autocast": lambda: torch.autocast(GPU, torch.bfloat16),
}


@each_pass
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@each_model
def test_each_gradient_is_autograds(build, dtype, batch_size):
    model, rows, labels = site(build, dtype)
    with PRECISIONS["float32"]():
        width = TOKENS if isinstance(rows, dict) and batch_size > 1 else None
        update = hg.person_gradients(model, loss, rows, labels, batch_size=batch_size, padded_to=width)
        together = None if build is recurrent else batch_size > 1
        assert_gradients(model, update, losses(model, rows, labels), together, TOLERANCES[dtype])


@each_pass
@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 0.02), ("autocast", 0.1)])
@each_model
def test_each_gradient_is_autograds_at_a_lower_precision(build, precision, tolerance, batch_size):
    model, rows, labels = site(build)
    with PRECISIONS[precision]():
        update = hg.person_gradients(model, loss, rows, labels, batch_size=batch_size)
        batches = list(update.batches(np.arange(PEOPLE)))
    expected = losses(model, rows, labels, PRECISIONS[precision])
    assert_gradients(model, hg.PerPerson(PEOPLE, lambda _: batches), expected, tolerance=tolerance)


@pytest.mark.parametrize("place", ["cpu", GPU])
@each_model
def test_a_private_round_gives_the_clipped_sum_and_a_step(build, place):
    model, rows, labels = site(build)
    codec = hg.SecureDP(epsilon=1e4, rounds=1, clip=1e-3)
    parties = Consortium(codec, members=2)
    update = hg.person_gradients(model, loss, *mapped(lambda each: each.to(place), (rows, labels)))
    receiver = parties.play(parties.open(model), [update] * 2)
    each = np.array([by_autograd(model, own) for own in losses(model, rows, labels)])
    expected = 2 * np.minimum(1, codec.clip / np.linalg.norm(each, axis=1)) @ each
    total, mean = receiver.total(), receiver.mean()
    found = torch.cat([total[name].ravel() for name in trained(model)]).cpu().numpy()
    # A false alarm has a chance under 1e-6.
    assert np.abs(found - expected).max() < 7 * codec.noise_deviation(2) < np.abs(expected).max()
    for name, weight in trained(model).items():
        weight.grad = mean[name]
    torch.optim.Adam(trained(model).values()).step()


@each_pass
@pytest.mark.parametrize("precision", PRECISIONS)
@each_model
def test_no_person_changes_a_bit_of_anothers_gradient(build, precision, batch_size):
    """The first person keeps their place, while the others change, leave, or hold wild values."""
    model, rows, labels = site(build)
    width, found = TOKENS if isinstance(rows, dict) else None, set()
    column = leaves(rows)[0]
    wild = [1e30, torch.nan] if column.is_floating_point() else [1, 8]
    places = mock.patch.object(backprop, "random_places", lambda people, places: np.arange(people) % places)
    for people, value in [(PEOPLE, None), (PEOPLE, None), (1, None), (2, wild[0]), (PEOPLE, wild[1])]:
        if value is not None:
            column[1:] = value
        with places, PRECISIONS[precision]():
            update = hg.person_gradients(model, loss, rows, labels, batch_size=batch_size, padded_to=width)
            found.add(each_gradient(model, update, range(people))[0].tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize("name", rounding.NAMES)
def test_at_weights_that_cancel_one_more_person_moves_nobody_else(name, precision, monkeypatch):
    def on_gpu(*given, site=rounding.site):
        model, inputs = site(*given)
        return model.to(GPU), inputs

    monkeypatch.setattr(rounding, "site", on_gpu)
    with PRECISIONS[precision]():
        for batch_size, sizes in (None, (2, 300)), (16, (17, 40)), (1, (9,)):
            assert rounding.largest_move(name, sizes, batch_size) <= 1 + 1e-4


def test_people_pass_alone_where_a_kernel_adds_in_any_order():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.AdaptiveAvgPool2d(3), nn.Flatten()).to(GPU)
    rows, labels = torch.randn(PEOPLE, 1, 16, 16), torch.arange(PEOPLE)
    with PRECISIONS["float32"]():
        update = hg.person_gradients(model, loss, rows, labels)
        assert_gradients(model, update, losses(model, rows, labels), together=False)
    assert not torch.are_deterministic_algorithms_enabled()


def assert_secret_draws(model, update):
    found = []
    for _ in range(2):
        torch.manual_seed(0)
        found.extend(map(bytes, each_gradient(model, update)))
        after = torch.rand(9, device=GPU)
        torch.manual_seed(0)
        assert after.equal(torch.rand(9, device=GPU))
    assert len(set(found)) == len(found)


@each_pass
def test_dropout_neither_follows_nor_moves_the_callers_seed(batch_size):
    model = nn.Sequential(nn.Dropout(), nn.Linear(99, 3)).to(GPU)
    rows, labels = torch.ones(PEOPLE, 99), torch.zeros(PEOPLE).long()
    assert_secret_draws(model, hg.person_gradients(model, loss, rows, labels, batch_size=batch_size))


def test_an_augmentation_on_the_gpu_neither_follows_nor_moves_the_callers_seed():
    def collate(_):
        return torch.rand(1, 9, device=GPU), torch.tensor([0])

    model = nn.Linear(9, 3).to(GPU)
    assert_secret_draws(model, hg.person_gradients(model, loss, range(PEOPLE), collate=collate))


def test_a_frozen_layer_may_be_narrower_than_the_trained_ones():
    model = nn.Sequential(nn.Linear(50, 3)).to(GPU, torch.bfloat16)
    model = get_peft_model(model, LoraConfig(r=2, target_modules=["0"], init_lora_weights=False))
    rows, labels = torch.randn(PEOPLE, 50).bfloat16(), torch.arange(PEOPLE) % 3
    update = hg.person_gradients(model, loss, rows, labels)
    assert_gradients(model, update, losses(model, rows, labels), tolerance=0.1)


def test_the_gpu_may_be_the_default_device():
    with torch.device(GPU):
        model, rows, labels = site(linear)
        assert_gradients(model, hg.person_gradients(model, loss, rows, labels), losses(model, rows, labels))
        with pytest.raises(ValueError, match="compares rows"):
            hg.person_gradients(model, lambda z, _: loss(z @ z.T, torch.arange(len(z))), rows, labels)


def test_class_weights_that_were_left_on_the_processor_are_named():
    model, rows, labels = site(linear)
    with pytest.raises(ValueError, match="same device"):
        hg.person_gradients(model, nn.CrossEntropyLoss(torch.ones(3)), rows, labels)


# The model, the inputs, the loss and the targets. Made-up rows or labels are out of range for each.
NARROW_RANGES = {
    "a table of one row": (nn.Embedding(1, 4), torch.zeros(4).long(), cross_entropy, torch.arange(4)),
    "a label for each token": (
        nn.Linear(5, 3),
        torch.randn(4, 9, 5),
        lambda outputs, labels: cross_entropy(outputs.flatten(0, 1), labels.flatten()),
        torch.arange(36).view(4, 9) % 3,
    ),
}


@pytest.mark.parametrize("name", NARROW_RANGES)
def test_made_up_values_do_not_trip_an_assertion_that_would_end_all_use_of_the_gpu(name):
    model, rows, loss, targets = NARROW_RANGES[name]
    update = hg.person_gradients(model.to(GPU), loss, rows, targets)
    assert_gradients(model, update, (loss(model(rows[[i]].to(GPU)), targets[[i]].to(GPU)) for i in range(4)))


def test_a_missing_sigmoid_is_refused_and_leaves_the_gpu_usable():
    model, rows = nn.Linear(5, 1).to(GPU), torch.ones(4, 5)
    nn.init.constant_(model.bias, 9)
    with pytest.raises(ValueError, match="between 0 and 1"):
        hg.person_gradients(model, binary_cross_entropy, rows, rows[:, :1])
    assert model(rows.to(GPU)).isfinite().all()
