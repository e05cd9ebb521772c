"""What a user can ask of a training run."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Self

from msgspec import Meta

from hushgrad.analyses.trees.forest import TREES
from hushgrad.base.named_values import keyword
from hushgrad.codecs.registry import METHODS, settings_of
from hushgrad.tools.schedule import CROWD, MAX_MEMBERS, ScheduleSettings
from hushgrad.transport.masks import MaskKind


@dataclass(frozen=True, kw_only=True)
class Settings(ScheduleSettings):
    """`None` leaves the choice to the trainer."""

    methods: tuple[str, ...] = ()
    model: str | None = None
    subgroups: tuple[str, ...] | None = None
    times: tuple[float, ...] | None = None
    leave_one_site_out: bool = False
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
        if self.leave_one_site_out and self.clients != "per-site":
            raise ValueError("`leave_one_site_out` needs real sites: several tables, or a column as `site`")
        if self.model == TREES:
            self._check_for_trees()
        if self.methods:
            self._check_methods()

    def _check_for_trees(self) -> None:
        """Trees are fitted from sums over all clients, which have no model's update to step or compress."""
        unfit = {f"method={each}": shown_name(each) not in ("secure", "plain") for each in self.methods}
        unfit |= {"clients=per-row": self.per_row, "step_scale": self.step_scale != 1}
        unfit |= {"compress_download": self.compress_download, "mask=orthogonal": self.mask == "orthogonal"}
        for name in ("cohort", "local_steps", "bits", "epsilon_per_round"):
            unfit[name] = getattr(self, name) is not None
        if named := [name for name, chosen in unfit.items() if chosen]:
            raise ValueError(
                f"`{named[0]}` does not apply to `model=trees`, which sums over every client in every round, "
                "by `method=secure` (with or without `epsilon`) or `method=plain`"
            )
        if self.delta and self.epsilon is None:
            raise ValueError("`delta` goes with `epsilon`, and this run has none")
        summed = any(each != "plain" for each in self.methods or ["secure"])
        if summed and isinstance(self.clients, int) and not 2 <= self.clients <= MAX_MEMBERS:
            raise ValueError(
                f"`model=trees` takes a secure sum of 2 to {MAX_MEMBERS:,} `clients`; without an epsilon, "
                "`method=plain` takes any number"
            )

    def _check_methods(self) -> None:
        methods = list(map(self._registered, self.methods))
        if self._asks_privacy and not self.private:
            raise ValueError(
                f"{' and '.join(self.methods)} would give no privacy, so an epsilon or a delta does not "
                "apply; use `method=secure` with `epsilon`, or `method=private`"
            )
        uses_bits = any("bits" in settings_of(method) for method in methods)
        if self.bits is not None and not uses_bits and not (self.compress_download and self.private):
            raise ValueError(
                "`bits` applies to `method=multilevel`, and to secure with no epsilon; this run has neither"
            )
        if self.local_steps and methods == ["secure-dp"]:
            raise ValueError("`local_steps` does not apply to secure with an epsilon, which sends gradients")
        if unfit := [method for method in self.methods if method in self.unmaskable]:
            raise ValueError(f"`mask={self.mask}` needs integers, and `method={unfit[0]}` sends floats")

    @property
    def private(self) -> bool:
        return any(METHODS[self._registered(method)].private for method in self.methods)

    @property
    def exposes(self) -> bool:
        """Whether any method goes without an epsilon."""
        return not all(METHODS[self._registered(method)].private for method in self.methods)

    @property
    def unmaskable(self) -> list[str]:
        """The methods that the chosen mask cannot serve."""
        if self.mask != "orthogonal":
            return []
        return [name for name, method in METHODS.items() if not method.codec_class.integer_valued]

    @property
    def _asks_privacy(self) -> bool:
        return self.epsilon is not None or self.epsilon_per_round is not None or self.delta > 0

    def named(self) -> dict[str, Any]:
        """Each setting that a user can choose, by its keyword."""
        chosen = asdict(self) | {"methods": tuple(map(shown_name, self.methods))}
        return {keyword(name): value for name, value in chosen.items() if name != "demo"}

    def download_method(self, method: str) -> str:
        """The model is public, so its download needs neither noise nor masks."""
        compressor = "multilevel" if METHODS[method].private or METHODS[method].grouped else method
        return compressor if self.compress_download else "plain"

    def completed(self) -> Self:
        """With the methods chosen, under their names in the registry."""
        methods = map(self._registered, self.methods or self._usual_methods())
        return replace(self, methods=tuple(dict.fromkeys(methods)))

    def _registered(self, method: str) -> str:
        return "secure-dp" if method == "secure" and self.epsilon is not None else method

    def _usual_methods(self) -> list[str]:
        if self.model == TREES or self.leave_one_site_out:
            return ["secure"]
        few = self.clients == "per-site" or (isinstance(self.clients, int) and 2 <= self.clients < CROWD)
        summable = few and not (self.cohort or self.local_steps) and self.mask == "keystream"
        if self._asks_privacy:
            return ["secure-dp" if summable and self.epsilon is not None else "private"]
        demo = [*["secure-dp"] * summable, "plain", "ternary", "multilevel", "sqsgd", "private"]
        usual = demo if self.demo else ["plain", "ternary", "multilevel"]
        return [method for method in usual if method not in self.unmaskable]


def shown_name(method: str) -> str:
    """A secure sum has one name, with an epsilon or without."""
    return method.removesuffix("-dp")
