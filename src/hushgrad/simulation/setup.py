"""A simulation's agreement for one method, from the settings and the shapes."""

from dataclasses import replace

from msgspec import structs

from hushgrad.analyses.column_statistics.moments import declared_recipe
from hushgrad.analyses.sgd.networks.network import Network
from hushgrad.analyses.sgd.networks.torch_modules import CNN_PIXELS
from hushgrad.codecs.registry import METHODS
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.schema.schema import Description
from hushgrad.federation.agreement import Agreement, Findings
from hushgrad.federation.senders import simulated_key
from hushgrad.model.weights.modules import statistics
from hushgrad.protocol.round import Round
from hushgrad.simulation.inputs import Inputs
from hushgrad.simulation.settings import Settings
from hushgrad.tools.schedule import Schedule, schedule_for
from hushgrad.training.agenda import Agenda, surveys
from hushgrad.transport.group import Group

MAX_RESIDUAL_BYTES = 8 << 30
# Under shared noise, a network on images takes many small steps, on samples that hold each image so often.
_SAMPLED_ROUNDS, _PASSES = 600, 15
# The accountant for sampled noise goes no further.
_MOST_SAMPLED_EPSILON = 100


def agreement_for(method: str, inputs: Inputs, settings: Settings, secret: bytes) -> Agreement:
    """Refuses what the method cannot serve, so that no run stops halfway. All keys follow from `secret`."""
    known, clients = _known(method, inputs), len(inputs.holding.clients)
    network = network_for(method, inputs, settings)
    layout, sampled = network.layout, _is_sampled(method, settings, network)
    if settings.per_row and layout.exact:
        raise ValueError(
            f"{layout.exact[0].name!r} is a statistic over a batch, as in BatchNorm, and a client of "
            "`clients=per-row` has one row; use GroupNorm or LayerNorm for that layer"
        )
    asked = replace(settings, rounds=settings.rounds or _SAMPLED_ROUNDS) if sampled else settings
    schedule = schedule_for(method, asked, clients, layout.size, len(surveys(inputs.description, known)) + 1)
    members = [simulated_key(secret, index).public_key for index in range(clients * METHODS[method].grouped)]
    agreement = Agreement(
        settings=settings,
        method=method,
        model=network.name,
        schedule=schedule,
        coordinator=simulated_key(secret, "coordinator").public_key,
        group=Group(members) if members else None,
        description=inputs.description,
        known=known,
        sampling=min(_PASSES / schedule.rounds, 1.0) if sampled else 1.0,
        statistics=bool(layout.exact and statistics(network.module)),
        simulated=True,
    )
    codec = Agenda(agreement).training_codec(Findings(recipe=network.recipe), layout.size)
    Round.open(codec, layout, group=agreement.group)
    if codec.residual_kind is not None:
        _check_residuals(codec.name, schedule, layout.size)
    return agreement


def network_for(method: str, inputs: Inputs, settings: Settings) -> Network:
    """The method's model. Where the recipe is yet to be found, it is for one of about the right shape."""
    recipe = _known(method, inputs).recipe or _likely_recipe(inputs.description)
    return Network.of(settings.model or _usual_model(method, settings, recipe), recipe, settings.seed)


def _known(method: str, inputs: Inputs) -> Findings:
    if not METHODS[method].private:
        return inputs.exact
    # A group's noise is so small that it always pays to measure a table's moments.
    return Findings() if METHODS[method].grouped and inputs.description else inputs.free


def _likely_recipe(description: Description | None) -> Recipe:
    assert description is not None  # any other data comes with its recipe
    columns = {
        name: structs.replace(each, range=(0, 1))
        if each.kind == "number"
        else structs.replace(each, values=each.values or ("0", "1"))
        for name, each in description.columns.items()
    }
    return declared_recipe(structs.replace(description, columns=columns, label_range=(0, 1)))


def _usual_model(method: str, settings: Settings, recipe: Recipe) -> str:
    if method == "secure-dp":
        return "cnn" if recipe.pixels and min(recipe.shape[1:]) >= CNN_PIXELS else "linear"
    # One row, or a tight budget, carries too little signal for a hidden layer.
    return "linear" if settings.per_row or settings.epsilon is not None else "mlp"


def _is_sampled(method: str, settings: Settings, network: Network) -> bool:
    on_images = network.recipe.pixels is not None and network.name != "linear"
    return method == "secure-dp" and on_images and (settings.epsilon or 0) <= _MOST_SAMPLED_EPSILON


def _check_residuals(method: str, schedule: Schedule, size: int) -> None:
    returning_cohorts = min(schedule.cohorts, max(schedule.rounds - schedule.cohorts, 0))
    needed = 4 * size * returning_cohorts * len(schedule.cohort(0))
    if needed > MAX_RESIDUAL_BYTES:
        raise ValueError(
            f"under {method} the clients' residuals would take {needed / 2**30:.0f} GiB, past the "
            f"limit of {MAX_RESIDUAL_BYTES >> 30} GiB; use fewer clients or a smaller model"
        )
