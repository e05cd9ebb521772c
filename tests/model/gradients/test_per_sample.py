import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch import nn
from torch.nn.functional import cross_entropy

import hushgrad as hg
from benchmarks.person import rounding as person_rounding
from benchmarks.person.sites import new_sites
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.model.gradients import backprop
from hushgrad.model.gradients.passes import together
from hushgrad.model.weights.layout import Layout
from support.gradients import assert_gradients, by_autograd, each_gradient, trained


class Centred(nn.Module):
    """Mixes the rows of whatever batch it is given."""

    def forward(self, rows):
        return rows - 0.5 * rows.mean(0)


class Viewed(nn.Module):
    def forward(self, rows):
        return rows.view(len(rows), -1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(3, 3), nn.LayerNorm(3)

    def forward(self, rows):
        return rows + self.norm(self.inner(rows))


def shared():
    layer = nn.Linear(3, 3)
    return nn.Sequential(layer, nn.Tanh(), layer)


def hooked():
    model = nn.Sequential(nn.Linear(5, 3), nn.Tanh())
    model[1].register_forward_hook(lambda _, __, rows: rows + rows.sum(0))
    return model


def partly_frozen():
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4).eval(), nn.Linear(4, 3))
    model[:2].requires_grad_(False)
    model[2].bias.requires_grad_(False)
    return model


def convolutional():
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(2, 4, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2)), nn.Tanh()),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(2, 1),
        nn.Conv2d(4, 2, 2, bias=False),
        Viewed(),
        nn.Linear(28, 3),
    )


MODELS = {
    "linear": (lambda: nn.Linear(5, 3), (5,)),
    "in place": (lambda: nn.Sequential(nn.Linear(5, 4), nn.ReLU(True), nn.Linear(4, 3)), (5,)),
    "sequence": (lambda: nn.Sequential(nn.Linear(5, 2), nn.Flatten(), nn.Linear(8, 3)), (4, 5)),
    "convolutional": (convolutional, (2, 7, 7)),
    "mixing": (lambda: nn.Sequential(nn.Linear(5, 3), Centred()), (5,)),
    "hooked": (hooked, (5,)),
    "partly frozen": (partly_frozen, (5,)),
    "shared": (shared, (3,)),
    "residual": (Residual, (3,)),
}


def summed(model, update, clip):
    return clipped_sum(update, Layout.of(trained(model)), clip, 1.0)


def one_by_one(model, inputs, targets, people, clip, loss=cross_entropy):
    total = 0
    for person in set(people):
        rows = torch.tensor([owner == person for owner in people])
        flat = by_autograd(model, loss(model(inputs[rows]), targets[rows]).sum())
        total += flat / max(np.linalg.norm(flat), clip)
    return total


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("people", [None, list("abacbdaefgbhh")])
@pytest.mark.parametrize("small_batches", [False, True])
def test_the_sum_is_that_of_one_backward_pass_for_each_person(name, people, small_batches, monkeypatch):
    torch.manual_seed(0)
    build, shape = MODELS[name]
    model, inputs, targets = build(), torch.randn(13, *shape), torch.randint(3, (13,))
    if small_batches:
        monkeypatch.setattr(together, "GRADIENT_VALUES", 40)
    update = hg.person_gradients(
        model, cross_entropy, inputs, targets, people=people, batch_size=9 if small_batches else None
    )
    with torch.no_grad():
        found = summed(model, update, 1.2)
    assert found.people == len(set(people or range(13)))
    assert np.allclose(found.total, one_by_one(model, inputs, targets, people or range(13), 1.2), atol=2e-5)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("people", [range(6), "abacbd"])
@pytest.mark.parametrize(
    ("loss", "target_shape"),
    [
        (nn.CrossEntropyLoss(), (3,)),
        (nn.CrossEntropyLoss(label_smoothing=0.3), (3,)),
        (nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 5.0])), (3,)),
        (nn.BCEWithLogitsLoss(), (3,)),
        (nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2.0, 5.0])), (3,)),
        (nn.functional.mse_loss, (3,)),
        (nn.functional.mse_loss, (1,)),
        (nn.MSELoss(reduction="none"), (3,)),
        (lambda outputs, targets: (outputs - targets.mean(0)).abs(), (3,)),
    ],
)
def test_a_loss_sees_one_persons_rows_and_keeps_its_settings(loss, target_shape, people):
    torch.manual_seed(2)
    model, inputs, targets = nn.Linear(5, 3), torch.randn(6, 5), torch.rand(6, *target_shape)
    found = summed(model, hg.person_gradients(model, loss, inputs, targets, people=list(people)), 2.0)
    assert np.allclose(found.total, one_by_one(model, inputs, targets, people, 2.0, loss), atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e30, 3e38])
def test_one_wild_row_reaches_no_other_person(name, value):
    torch.manual_seed(1)
    build, shape = MODELS[name]
    model, inputs, targets = build(), torch.randn(30, *shape), torch.randint(3, (30,))
    inputs[0] = value
    totals = [
        summed(model, hg.person_gradients(model, cross_entropy, inputs[first:], targets[first:]), 0.1).total
        for first in (0, 1)
    ]
    assert np.linalg.norm(totals[0] - totals[1]) <= 1 + 1e-4


@pytest.mark.parametrize("name", person_rounding.NAMES)
@pytest.mark.parametrize(("batch_size", "sizes"), [(None, (2, 300)), (16, (17, 40)), (1, (9,))])
def test_at_weights_that_cancel_one_more_person_moves_nobody_else(name, batch_size, sizes):
    assert person_rounding.largest_move(name, sizes, batch_size) <= 1 + 1e-4


def test_people_draw_their_places_uniformly_and_apart():
    """A false alarm has a chance of 1e-6."""
    first, second = backprop.random_places(64_000, 8).reshape(-1, 2).T
    assert chisquare(np.bincount(8 * first + second, minlength=64)).pvalue > 1e-6


@pytest.mark.parametrize("people", [None, np.arange(600) // 2])
def test_a_block_has_one_shape_however_many_people_are_drawn(people, monkeypatch):
    shapes = set()
    model = nn.Sequential(nn.Linear(5, 3), nn.Tanh())
    update = hg.person_gradients(
        model, cross_entropy, torch.ones(600, 5), torch.ones(600).long(), people=people
    )
    list(update.batches(np.arange(1)))  # past the trial on made-up rows
    monkeypatch.setattr(
        backprop, "Together", lambda *given: shapes.add(given[2].inputs.shape) or together.Together(*given)
    )
    for count in (1, 7, update.people):
        assert summed(model, hg.PerPerson(update.batches(np.arange(count))), 1.0).people == count
    assert len(shapes) == 1


def test_a_hook_on_every_layer_sees_one_person_at_a_time():
    model, inputs, targets = nn.Linear(5, 3), torch.randn(6, 5), torch.randint(3, (6,))
    with nn.modules.module.register_module_forward_hook(lambda _, __, rows: rows + rows.sum(0)):
        found = summed(model, hg.person_gradients(model, cross_entropy, inputs, targets), 1.2)
        assert np.allclose(found.total, one_by_one(model, inputs, targets, range(6), 1.2), atol=1e-5)


def perceptron():
    return nn.Sequential(
        nn.Sequential(nn.Linear(5, 9), nn.ReLU()), nn.Linear(9, 4, bias=False), nn.Tanh(), nn.Linear(4, 3)
    )


@pytest.mark.parametrize("drawn", [range(20), [1, 2, 5, 7, 8, 11, 12, 13, 19]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), nn.BCEWithLogitsLoss(), nn.MSELoss()])
def test_a_sample_of_rows_in_any_dtype_gives_its_own_gradients(loss, dtype, drawn):
    torch.manual_seed(3)
    model, inputs, targets = perceptron().append(nn.Tanh()), 3 * torch.randn(5, 20).T, torch.rand(20, 3)
    if isinstance(loss, nn.CrossEntropyLoss):
        targets = targets.argmax(1).index_fill(0, torch.tensor(2), loss.ignore_index)
    expected = one_by_one(model, inputs[drawn], targets[drawn], range(len(drawn)), 0.5, loss)
    gradients = hg.person_gradients(model, loss, inputs.to(dtype), targets, batch_size=7)
    found = summed(model, hg.PerPerson(gradients.batches(np.array(drawn))), 0.5)
    assert found.people == len(drawn) and np.allclose(found.total, expected, atol=1e-5)


CHANGES = {
    "in place": lambda model, _: model[1].weight.data.mul_(2),
    "new storage": lambda model, _: setattr(model[1].weight, "data", torch.randn(9, 4).T),
    "new layer": lambda model, _: model.append(nn.Linear(3, 3)),
    "second activation": lambda model, _: model[0].append(nn.Tanh()),
    "other activation": lambda model, _: model.__setitem__(2, nn.Sigmoid()),
    "frozen": lambda model, _: [
        model[0][0].weight.requires_grad_(False),
        model[3].bias.requires_grad_(False),
    ],
    "shared": lambda model, _: model.extend([nn.Linear(3, 3)] * 2),
    "hook": lambda model, _: model[1].register_forward_hook(lambda _, __, rows: 2 * rows),
    "forward": lambda model, _: setattr(model[2], "forward", torch.sin),
    "loss": lambda _, loss: setattr(loss, "label_smoothing", 0.5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_update_follows_any_change_to_a_perceptron_between_sends(change):
    torch.manual_seed(4)
    model, loss, inputs, targets = perceptron(), nn.CrossEntropyLoss(), torch.randn(6, 5), torch.arange(6) % 3
    update = hg.person_gradients(model, loss, inputs, targets)
    summed(model, update, 1.0)
    CHANGES[change](model, loss)
    expected = one_by_one(model, inputs, targets, range(6), 1.0, loss)
    assert np.allclose(summed(model, update, 1.0).total, expected, atol=1e-5)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused(label):
    model = perceptron()
    with pytest.raises(RuntimeError, match="out of bounds"):
        summed(model, hg.person_gradients(model, cross_entropy, torch.ones(1, 5), torch.tensor([label])), 1.0)


def test_one_update_follows_the_weights_and_reads_only_the_drawn_rows():
    model, seen = nn.Linear(1, 1, bias=False), []
    model.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    update = hg.person_gradients(model, nn.MSELoss(), np.array([[9.0], [1], [2], [3]]), np.zeros((4, 1)))
    assert seen and all(row < 1 for row in seen)  # made up
    for weight in (1.0, 3.0):
        model.load_state_dict({"weight": torch.tensor([[weight]])})
        found = each_gradient(model, update, [1, 3]).ravel()
        assert sorted(found.tolist()) == [2 * weight, 18 * weight]


@pytest.mark.parametrize("layer", [nn.Linear(3, 3), Residual()])
def test_dropout_neither_follows_nor_moves_the_callers_seed(layer):
    model = nn.Sequential(nn.Dropout(), layer)
    update, totals = (
        hg.person_gradients(model, cross_entropy, torch.ones(200, 3), torch.zeros(200).long()),
        [],
    )
    for _ in range(3):
        state = torch.manual_seed(0).get_state()
        totals.append(tuple(summed(model, update, 1.0).total))
        assert torch.equal(state, torch.get_rng_state())
    assert len(set(totals)) > 1


@pytest.mark.parametrize("people", [None, []])
def test_a_round_of_another_model_is_refused_whether_or_not_anyone_is_drawn(people):
    model = nn.Linear(5, 3)
    update = hg.person_gradients(model, cross_entropy, torch.ones(0, 5), torch.ones(0).long(), people=people)
    assert summed(model, update, 1.0).people == 0
    with pytest.raises(hg.UpdateError, match="has shape"):
        summed(nn.Linear(5, 4), update, 1.0)


def test_batch_norm_is_refused_by_name_whenever_it_trains():
    model = partly_frozen()
    update = hg.person_gradients(model, cross_entropy, torch.ones(4, 5), torch.zeros(4).long())
    model.train()
    with pytest.raises(ValueError, match=r"'1' \(BatchNorm1d\) mixes people"):
        summed(model, update, 1.0)
    with pytest.raises(ValueError, match="mixes people"):
        hg.person_gradients(model, cross_entropy, torch.ones(4, 5), torch.zeros(4).long())


def test_slips_are_named():
    model, rows = nn.Linear(4, 2), torch.ones(4, 4)
    with pytest.raises(ValueError, match="`people` has 3 entries"):
        hg.person_gradients(model, cross_entropy, rows, rows, people=[1, 2, 3])
    with pytest.raises(TypeError, match="`model` must be"):
        hg.person_gradients(model.state_dict(), cross_entropy, rows, rows)
    with pytest.raises(TypeError, match="`loss` must be"):
        hg.person_gradients(model, nn.CrossEntropyLoss, rows, rows)
    with pytest.raises(TypeError, match=r"not a Tensor$"):  # and none of its values
        hg.person_gradients(model, rows, rows, cross_entropy)
    with pytest.raises(ValueError, match=r"fails on made-up inputs of shape \[1\]"):
        hg.person_gradients(model, cross_entropy, rows[0], rows[0])
    with pytest.raises(ValueError, match="no parameter"):
        hg.person_gradients(model.requires_grad_(False), cross_entropy, rows, rows)


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs, labels: cross_entropy(outputs.detach(), labels),
        lambda outputs, labels: (outputs.argmax(1) != labels).float().mean(),
        lambda *given: torch.tensor(cross_entropy(*given).item(), requires_grad=True),
    ],
)
def test_the_sites_log_warns_of_a_loss_with_no_gradient(loss, caplog):
    hg.person_gradients(nn.Linear(4, 2), loss, torch.ones(4, 4), torch.zeros(4).long())
    assert "has no gradient" in caplog.text


def test_a_loss_must_return_a_tensor():
    with pytest.raises(ValueError, match="must return a tensor that has a gradient, not a float"):
        hg.person_gradients(nn.Linear(4, 2), lambda *_: 0.5, torch.ones(4, 4), torch.zeros(4).long())


@pytest.mark.parametrize("counted", [0, 1, 2])
def test_a_loss_may_be_constant_for_some_labels(counted, caplog):
    def loss(outputs, labels):
        kept = labels == counted
        return cross_entropy(outputs[kept], labels[kept]) if kept.any() else torch.tensor(0.0)

    model = nn.Linear(4, 3)
    update = hg.person_gradients(model, loss, torch.ones(3, 4), torch.arange(3))
    assert each_gradient(model, update).any(1).nonzero()[0].tolist() == [counted]
    assert bool(caplog.text) == (counted == 2)  # no made-up label is 2


def test_a_row_that_is_too_short_for_a_gradient_does_not_stop_the_round():
    def loss(outputs, _):
        return outputs.diff(dim=1).square().sum() if outputs.shape[1] > 1 else torch.tensor(0.0)

    model, items = nn.Linear(4, 2), [(torch.randn(steps, 4), 0) for steps in (1, 3)]
    update = hg.person_gradients(model, loss, items)
    assert [each_gradient(model, update, [person]).any() for person in (0, 1)] == [False, True]


@pytest.mark.parametrize(("frozen", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_rows_suit_the_first_layer_of_a_model_with_two_dtypes(frozen, dtype):
    class Mixed(nn.Sequential):
        def forward(self, rows):
            return self[1](self[0](rows).float())

    model = Mixed(nn.Linear(4, 4, dtype=torch.bfloat16).requires_grad_(not frozen), nn.Linear(4, 2))
    rows, labels = torch.randn(4, 4, dtype=dtype), torch.arange(4) % 2
    losses = (cross_entropy(model(rows[[i]].bfloat16()), labels[[i]]) for i in range(4))
    assert_gradients(model, hg.person_gradients(model, cross_entropy, rows, labels), losses, tolerance=0.05)


def test_naming_the_function_does_not_load_pytorch():
    code = "import sys, hushgrad as hg; hg.person_gradients, hg.SecureDP; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_backbone_in_eval_mode_needs_no_list_of_its_buffers():
    model, codec = partly_frozen(), hg.SecureDP(epsilon=1, rounds=1, clip=1)
    _, group, senders = new_sites(codec, 2)
    round_ = hg.Round.open(codec, like=model, group=group)
    assert [entry.name for entry in round_.layout.sent] == ["2.weight"]
    assert senders[0].send(
        hg.person_gradients(model, cross_entropy, torch.ones(4, 5), torch.zeros(4).long()), round_
    )
    assert hg.Round.open(hg.Plain(), like=model).layout.exact  # a site may yet train them
    with pytest.raises(ValueError, match="must travel exactly"):
        hg.Round.open(codec, like=model.train(), group=group)
