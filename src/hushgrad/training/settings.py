"""What a user can ask of a training run."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON
from hushgrad.codecs.registry import METHODS

PRIVATE_METHODS = ("sqsgd", "private")
MAX_ROUNDS = 100_000
_RANGES = {
    "dirichlet": (1e-3, 1e6),
    "cohort": (1, 1e12),
    "rounds": (1, MAX_ROUNDS),
    "epsilon": (MIN_EPSILON, 1e9),
    "epsilon_per_round": (MIN_EPSILON, MAX_EPSILON),
    "delta": (0, 0.5),
    "local_steps": (1, 100_000),
    "step_scale": (1e-6, 1e3),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `hushgrad train`, by their own names. `None` leaves the choice to the trainer."""

    methods: tuple[str, ...] = ()
    model: str | None = None
    clients: int | Literal["per-row", "per-site"] = 10
    dirichlet: float | None = None
    cohort: int | None = None
    rounds: int | None = None
    epsilon: float | None = None
    epsilon_per_round: float | None = None
    delta: float = 0.0
    bits: float | None = None
    compress_download: bool = False
    local_steps: int | None = None
    step_scale: float = 1.0
    seed: int = 0
    demo: bool = False  # no DATA was given, so the run is on the built-in digits

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                number_in(option(name), value, low, high)
        if isinstance(self.clients, int):
            number_in("--clients", self.clients, 1, 1e12)
        elif self.dirichlet is not None:
            raise ValueError(
                "--dirichlet deals rows out to --clients N, and cannot go with per-row or --site"
            )
        if self.epsilon is not None and self.epsilon_per_round is not None:
            raise ValueError("give --epsilon (a client's total) or --epsilon-per-round, not both")
        if self.per_row and self.local_steps is not None:
            raise ValueError("--local-steps does not apply to --clients per-row, which send one gradient")
        if self.methods:
            self._refuse_idle_options()

    def _refuse_idle_options(self) -> None:
        if self._asks_privacy and not self.private:
            raise ValueError(
                f"{' and '.join(self.methods)} would give no privacy, so an epsilon or a delta does not "
                "apply; use --method private"
            )
        uses_bits = "multilevel" in self.methods or (self.compress_download and self.private)
        if self.bits is not None and not uses_bits:
            raise ValueError("--bits applies to --method multilevel, which this run does not use")

    @property
    def per_row(self) -> bool:
        return self.clients == "per-row"

    @property
    def private(self) -> bool:
        return any(method in PRIVATE_METHODS for method in self.methods)

    @property
    def _asks_privacy(self) -> bool:
        return self.epsilon is not None or self.epsilon_per_round is not None or self.delta > 0

    def as_options(self) -> dict[str, Any]:
        """Each option's value, by its name on the command line."""
        return {option(name): value for name, value in asdict(self).items() if name != "demo"}

    def completed(self) -> Self:
        """With methods and a model chosen."""
        methods = tuple(dict.fromkeys(self.methods))
        if not methods and self._asks_privacy:
            methods = ("private",)
        elif not methods:
            methods = tuple(method for method in METHODS if self.demo or method not in PRIVATE_METHODS)
        # One row, or a tight budget, carries too little signal for a hidden layer.
        model = self.model or ("linear" if self.per_row or self.epsilon is not None else "mlp")
        return replace(self, methods=methods, model=model)


def option(field: str) -> str:
    """The command line's name for a field of `Settings`."""
    return "--method" if field == "methods" else "--" + field.replace("_", "-")
