"""What a user can ask of a training run."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Self

from msgspec import Meta

from hushgrad.codecs.registry import METHODS, settings_of
from hushgrad.tools.schedule import ScheduleSettings
from hushgrad.transport.masks import MaskKind


@dataclass(frozen=True, kw_only=True)
class Settings(ScheduleSettings):
    """`None` leaves the choice to the trainer."""

    methods: tuple[str, ...] = ()
    model: str | None = None
    dirichlet: Annotated[float, Meta(ge=1e-3, le=1e6)] | None = None
    mask: MaskKind = "keystream"
    compress_download: bool = False
    local_steps: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    step_scale: Annotated[float, Meta(ge=1e-6, le=1e3)] = 1.0
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0

    def __post_init__(self) -> None:
        if self.dirichlet is not None and not isinstance(self.clients, int):
            raise ValueError(
                "`dirichlet` deals rows out to `clients=N`, and cannot go with per-row or `site`"
            )
        if self.epsilon is not None and self.epsilon_per_round is not None:
            raise ValueError("give `epsilon` (a client's total) or `epsilon_per_round`, not both")
        if self.per_row and self.local_steps is not None:
            raise ValueError("`local_steps` does not apply to `clients=per-row`, which send one gradient")
        if self.methods:
            self._check_methods()

    def _check_methods(self) -> None:
        if self._asks_privacy and not self.private:
            raise ValueError(
                f"{' and '.join(self.methods)} would give no privacy, so an epsilon or a delta does not "
                "apply; use `methods=private`"
            )
        uses_bits = any("bits" in settings_of(method) for method in self.methods)
        if self.bits is not None and not uses_bits and not (self.compress_download and self.private):
            raise ValueError("`bits` applies to `methods=multilevel`, which this run does not use")
        if unfit := [method for method in self.methods if method in self.unmaskable]:
            raise ValueError(f"`mask={self.mask}` needs integers, and `methods={unfit[0]}` sends floats")

    @property
    def private(self) -> bool:
        return any(METHODS[method].private for method in self.methods)

    @property
    def unmaskable(self) -> list[str]:
        """The methods that the chosen mask cannot serve."""
        floats = [name for name, method in METHODS.items() if not method.codec_class.integer_valued]
        return floats if self.mask == "orthogonal" else []

    @property
    def _asks_privacy(self) -> bool:
        return self.epsilon is not None or self.epsilon_per_round is not None or self.delta > 0

    def named(self, setting_name: Callable[[str], str]) -> dict[str, Any]:
        """Each setting that a user can choose, under the name that `setting_name` gives it."""
        return {setting_name(name): value for name, value in asdict(self).items() if name != "demo"}

    def completed(self) -> Self:
        """With methods and a model chosen."""
        usual = [name for name in METHODS if self.demo or not METHODS[name].private]
        usual = [name for name in usual if not METHODS[name].grouped]
        default = ["private"] if self._asks_privacy else [m for m in usual if m not in self.unmaskable]
        # One row, or a tight budget, carries too little signal for a hidden layer.
        model = self.model or ("linear" if self.per_row or self.epsilon is not None else "mlp")
        return replace(self, methods=tuple(dict.fromkeys(self.methods or default)), model=model)
