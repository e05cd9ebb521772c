import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import TensorDataset

import hushgrad as hg
from support.gradients import assert_gradients, each_gradient

ROWS = torch.arange(12.0).view(4, 3)


class Remembering(nn.Linear):
    def __init__(self, remember):
        super().__init__(3, 3)
        self.register_buffer("mean", torch.zeros(3))
        self.plain, self.last, self.remember = torch.zeros(3), 0, remember

    def forward(self, rows):
        outputs = super().forward(rows - self.mean - self.plain - self.last - getattr(self, "new", 0))
        self.remember(self, rows[0])
        return outputs


@pytest.mark.parametrize(
    ("name", "remember"),
    [
        ("mean", lambda layer, row: layer.mean.add_(row)),
        ("mean", lambda layer, row: setattr(layer, "mean", row)),
        ("plain", lambda layer, row: layer.plain.add_(row)),
    ],
)
def test_a_model_that_writes_to_its_tensors_is_refused_and_put_back(name, remember):
    model = Remembering(remember)
    with pytest.raises(ValueError, match=f"changes '{name}'"):
        hg.person_gradients(model, mse_loss, ROWS, ROWS)
    assert not getattr(model, name).any()


def test_a_buffer_that_a_pass_fills_for_the_first_time_is_refused_and_emptied():
    model = Remembering(lambda layer, row: setattr(layer, "late", row))
    model.register_buffer("late", None)
    with pytest.raises(ValueError, match="changes 'late'"):
        each_gradient(model, hg.person_gradients(model, mse_loss, TensorDataset(ROWS, ROWS)))
    assert model.late is None


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_caller_that_turned_gradients_off_still_gets_them(mode, batch_size):
    model = nn.Linear(3, 3)
    with mode():
        update = hg.person_gradients(model, mse_loss, ROWS, ROWS, batch_size=batch_size)
        batches = list(update.batches(np.arange(4)))
    losses = (mse_loss(model(row), row) for row in ROWS)
    assert_gradients(model, hg.PerPerson(4, lambda _: batches), losses, together=True)


def test_a_write_that_only_real_rows_cause_stops_the_send():
    model = Remembering(lambda layer, row: row.max() > 5 and layer.mean.add_(row))
    with pytest.raises(ValueError, match="changes 'mean'"):
        each_gradient(model, hg.person_gradients(model, mse_loss, ROWS, ROWS))


@pytest.mark.parametrize("name", ["last", "new"])
def test_what_a_pass_sets_on_a_layer_does_not_reach_the_next_person(name):
    model = Remembering(lambda layer, row: setattr(layer, name, row.sum().item()))
    losses = (mse_loss(nn.Linear.forward(model, row), row) for row in ROWS)
    assert_gradients(model, hg.person_gradients(model, mse_loss, ROWS, ROWS), losses)


@pytest.mark.parametrize(
    ("layer", "cause"), [(nn.Embedding(20, 3, max_norm=1), "max_norm"), (nn.LazyLinear(3), "no weights yet")]
)
def test_layers_that_cannot_serve_are_named(layer, cause):
    with pytest.raises(ValueError, match=f"the layer '0' .*{cause}"):
        hg.person_gradients(nn.Sequential(layer), mse_loss, ROWS, ROWS)


def test_the_models_own_gradients_are_left_alone():
    model = nn.Linear(3, 3)
    model.weight.grad = before = torch.ones(3, 3)
    list(hg.person_gradients(model, mse_loss, ROWS, ROWS, batch_size=1).batches(np.arange(4)))
    assert model.weight.grad is before and before.eq(1).all() and model.bias.grad is None
