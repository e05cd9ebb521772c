"""What a coordinator and its sites have agreed on, and what they find out about the data on the way."""

import hashlib
import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import msgspec

from hushgrad.analyses.column_statistics.moments import declared_ranges
from hushgrad.base.settings import settings_from
from hushgrad.codecs.registry import METHODS
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.schema.schema import Description, Range
from hushgrad.privacy.composition import total_epsilon
from hushgrad.protocol.terms import DEFAULT_DELTA
from hushgrad.simulation.settings import Settings, shown_name
from hushgrad.tools.schedule import Schedule, schedule_for
from hushgrad.transport.group import Group, GroupFields
from hushgrad.transport.keys import PublicKey

# A study names its model, and a site runs no code that it was sent.
STUDY_MODELS = ("linear", "mlp")
STUDY_EPSILON = 3.0


@dataclass(frozen=True)
class Findings:
    """What sums over all sites have shown so far. `people` counts those who are trained on."""

    ranges: dict[str, Range | None] | None = None
    recipe: Recipe | None = None
    people: float | None = None

    def __bytes__(self) -> bytes:
        return msgspec.json.encode([self.ranges, self.recipe and asdict(self.recipe), self.people])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Anything malformed raises ValueError, TypeError or KeyError."""
        fields = tuple[dict[str, Range | None] | None, dict[str, Any] | None, float | None]
        ranges, recipe, people = msgspec.json.decode(data, type=fields)
        return cls(ranges, Recipe.from_dict(recipe) if recipe else None, people)

    def check(self, description: Description) -> None:
        """Raise ValueError unless they fit. With too few classes, a failure would tell who is at a site."""
        if self.ranges is not None and self.ranges.keys() != declared_ranges(description).keys():
            raise ValueError("it has ranges for other columns")
        if (recipe := self.recipe) is None:
            return
        task = "time" if recipe.time else "number" if recipe.number else "classes"
        if (task, recipe.classes) != (description.task, description.classes) or recipe.pixels:
            raise ValueError("it is for another label")
        kinds = {name: each.kind for name, each in description.columns.items()}
        for column in recipe.columns:
            if kinds.get(column.name) != ("number" if isinstance(column, NumberColumn) else "category"):
                raise ValueError("it is for other columns")


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """One method's run as data. Every party holds its own copy, and every round names its digest.

    Attributes:
        method: A name in the registry of codecs.
        coordinator: The key that signs requests, and that messages are sealed to.
        description: The table's columns. None for images, and for features that were made beforehand.
        known: What needs no round to be found. A real study starts with nothing.
        sampling: The chance that a person takes part in a round, under "secure-dp".
        statistics: Whether the model has BatchNorm statistics, to be measured again at the end.
        simulated: Whether one process plays every party.
        label: Any other text that the digest should cover.
    """

    settings: Settings
    method: str
    model: str
    schedule: Schedule
    coordinator: PublicKey
    group: Group | None = None
    description: Description | None = None
    known: Findings = field(default_factory=Findings)
    sampling: float = 1.0
    statistics: bool = False
    simulated: bool = False
    label: str = ""

    @classmethod
    def of_study(
        cls,
        description: Description,
        coordinator: PublicKey,
        group: Group,
        *,
        epsilon: float | None = STUDY_EPSILON,
        delta: float = DEFAULT_DELTA,
        model: str = "linear",
        rounds: int | None = None,
        bits: float | None = None,
        label: str = "",
    ) -> Self:
        """A secure sum between real sites, with noise unless `epsilon` is None.

        Raises:
            ValueError: A setting is out of range.
        """
        if model not in STUDY_MODELS:
            raise ValueError(f"a study's model is {' or '.join(STUDY_MODELS)}, not {model!r}")
        if epsilon is not None and not delta > 0:
            raise ValueError("a secure sum with an epsilon needs a `delta` above 0")
        privacy = {} if epsilon is None else {"epsilon": epsilon, "delta": delta}
        chosen = {"methods": ["secure"], "model": model, "rounds": rounds, "bits": bits}
        settings = settings_from(Settings, {"clients": "per-site", **chosen, **privacy}).completed()
        (method,) = settings.methods
        schedule = schedule_for(method, settings, len(group.members), size=1)
        settings.codec(method, 1, schedule)
        return cls(
            settings=settings,
            method=method,
            model=model,
            schedule=schedule,
            coordinator=coordinator,
            group=group,
            description=description,
            label=label,
        )

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of all the fields, in hex."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        fields |= {"coordinator": self.coordinator.raw, "group": self.group and self.group.digest}
        return hashlib.sha256(msgspec.json.encode(fields | {"known": bytes(self.known)})).hexdigest()

    @property
    def name(self) -> str:
        return shown_name(self.method)

    @property
    def private(self) -> bool:
        return METHODS[self.method].private

    @property
    def shares_noise(self) -> bool:
        """Whether epsilon protects each person, by noise that the sites share."""
        return self.private and self.group is not None

    @property
    def locally_private(self) -> bool:
        """Whether epsilon protects each client, by noise that it adds alone."""
        return self.private and self.group is None

    @property
    def delta(self) -> float | None:
        return self.settings.delta_of(self.method) if self.private else None

    def epsilon_after(self, rounds: int) -> float | None:
        """The largest total on any ledger. Under shared noise, a site reserves all of it at the start."""
        schedule = self.schedule
        if schedule.epsilon is None or schedule.budget is None or self.shares_noise:
            return schedule.budget
        spent = total_epsilon(schedule.epsilon, math.ceil(rounds / schedule.cohorts), self.settings.delta)
        return schedule.budget if math.isclose(spent, schedule.budget, rel_tol=1e-12) else spent

    def parties(self, role: str) -> list[str]:
        """The names of the "members" or the "keepers". Without a group, one site stands for all clients."""
        if self.group is None:
            return ["clients"] if role == "members" else []
        names = {party.key: party.name for party in self._listed.keepers + self._listed.members if party.name}
        keys = zip(getattr(self._listed, role), getattr(self.group, role), strict=True)
        return [names.get(party.key, key.fingerprint) for party, key in keys]

    def disclosures(self) -> list[str]:
        """What leaves a site of a study, in plain words."""
        noisy = "with noise, " if self.private else ""
        hidden = f"{noisy}masked so that only the sum over at least {self._listed.quorum} sites can be read"
        gradients = "each person's clipped gradient, added up" if self.private else "its change to the model"
        task = self.description.task if self.description else None
        sums = {
            "Counts that give the number of people, the columns' scales and the classes' shares": bool(
                task and not self.known.recipe
            ),
            f"In each of {self.schedule.rounds:,} rounds, {gradients}": True,
            "How far the predicted shares of the classes are from the true ones": (
                self.private and task == "classes"
            ),
            "Counts of how the final model does on the test people": True,
        }
        leaving = [f"{what}: {hidden}." for what, sent in sums.items() if sent]
        return [*leaving, "No row, no cell's text, and no figure of this site alone."]

    @cached_property
    def _listed(self) -> GroupFields:
        if self.group is None:
            raise ValueError(f"the method {self.name} has no group")
        return self.group.fields()
