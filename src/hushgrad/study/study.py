"""A study file that has been checked, and the agreement that follows from it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from hushgrad.analyses.analysis import Analysis, Context
from hushgrad.base.checks import plain_reason
from hushgrad.base.toml_files import parse_toml, read_toml
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError, StateError
from hushgrad.federation.agreement import EDITION, Agreement
from hushgrad.migrations.study_files import digest_then, upgraded_study
from hushgrad.protocol.round import Round
from hushgrad.protocol.sending.member import check_keepers
from hushgrad.study.study_file import StudyFile, analysis_named, digest_of, settings_in
from hushgrad.tools.schedule import ScheduleSettings, schedule_for
from hushgrad.transport.group import Group
from hushgrad.transport.keys import HALF_BYTES, PublicKey, SecretKey

# A study that names no parties is checked as if it had so many sites.
_UNNAMED_SITES = 4
# Each analysis writes NAME.csv, which Windows cannot under these names.
_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{digit}" for port in ("com", "lpt") for digit in range(10))}


class Study:
    """It refuses whatever a site would refuse to join.

    Args:
        document: The study file, parsed.
        parties: In a simulation, the keys that stand in for the file's: the coordinator's, the sites' and
            the keepers'.

    Raises:
        ValueError: Its lines contradict each other, or a setting is out of range.
        DataError: Its schema cannot be used.
    """

    def __init__(
        self,
        document: dict[str, Any],
        parties: tuple[PublicKey, Mapping[str, PublicKey], Mapping[str, PublicKey]] | None = None,
    ) -> None:
        self.document, self.is_version_1 = document, document.get("hushgrad_study") == 1
        self.lines = lines = msgspec.convert(
            upgraded_study(document) if self.is_version_1 else document, StudyFile
        )
        self.schema, self.simulated = Schema.from_dict(lines.data), parties is not None
        self.epsilon = None if lines.privacy.epsilon == "none" else lines.privacy.epsilon
        self._check_lines()
        self.coordinator, self.sites, self.keepers = parties or self._listed_parties()
        self.parties = {**self.sites, **self.keepers}
        if len(set(self.parties.values())) < len(self.parties) or self.sites.items() - self.parties.items():
            raise ValueError("each party needs one name and one key of its own, also if it has two roles")
        self.group = Group(
            self.sites,
            self.keepers,
            min(lines.quorum, len(self.sites)) if parties and lines.quorum else lines.quorum,
        )
        if self.is_version_1:
            self.digest = digest_then(document, self.coordinator, self.group, [*self.sites, *self.keepers])
        else:
            self.digest = digest_of(document)
        self.agreement = self._agreed()

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(parse_toml(text))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises `DataError`, naming the file and the line at fault."""
        try:
            return cls(read_toml(path))
        except RecursionError:
            reason = "it is nested too deeply"
        except (ValueError, DataError, OverflowError) as error:
            reason = _in_plain_words(error)
        raise DataError(f"the study file {path} cannot be used: {reason}")

    @property
    def names_parties(self) -> bool:
        return self.lines.coordinator is not None

    @property
    def analysis_names(self) -> list[str]:
        return [each.name for each in self.agreement.analyses]

    def edition_of(self, start: str) -> Agreement:
        """The agreement with the steps that a start of this name has."""
        return self._agreement_then if self.is_version_1 and not start.startswith(EDITION) else self.agreement

    def require_parties(self) -> None:
        if not self.names_parties:
            raise ValueError(
                "the study file names no coordinator and no [sites], so it can only be simulated"
            )

    def name_of(self, key: PublicKey) -> str:
        for name, listed in self.parties.items():
            if listed == key:
                return name
        role = "the coordinator's key" if key == self.coordinator else f"the key {key.fingerprint}"
        raise StateError(f"{role} is not one of the study's sites or keepers")

    def roles(self) -> list[tuple[str, str]]:
        """Each party in words, with its key's fingerprint."""
        named = [("Coordinator", self.coordinator)]
        named += [(f"Site {name!r}", key) for name, key in self.sites.items()]
        named += [(f"Keeper {name!r}", key) for name, key in self.keepers.items()]
        return [(role, key.fingerprint) for role, key in named]

    @cached_property
    def _agreement_then(self) -> Agreement:
        from hushgrad.migrations.predictions import PredictionThen  # it imports all that a party runs

        return replace(
            self.agreement,
            analyses=[PredictionThen(each.settings, each.context) for each in self.agreement.analyses],
        )

    def _check_lines(self) -> None:
        lines = self.lines
        if (lines.privacy.unit == "person") != (self.schema.person is not None):
            raise ValueError('unit = "person" goes with a person column under [data], and "row" with none')
        if bool(lines.keepers) != (lines.quorum is not None):
            raise ValueError("keepers and a quorum go together")
        if self.names_parties != bool(lines.sites) or (lines.keepers and not lines.sites):
            raise ValueError("a coordinator and [sites] go together")
        if lines.bits is not None and self.epsilon is not None:
            raise ValueError("`bits` applies only to a study without an epsilon")
        if not self.schema.columns:
            raise ValueError("it has no [data.columns]")

    def _listed_parties(self) -> tuple[PublicKey, dict[str, PublicKey], dict[str, PublicKey]]:
        if self.lines.coordinator is None:
            sites = {f"site {index + 1}": SecretKey.generate().public_key for index in range(_UNNAMED_SITES)}
            return SecretKey.generate().public_key, sites, {}
        return (
            _key("the coordinator", self.lines.coordinator),
            _keys(self.lines.sites),
            _keys(self.lines.keepers),
        )

    def _agreed(self) -> Agreement:
        method = "secure" if self.epsilon is None else "secure-dp"
        settings = ScheduleSettings(
            epsilon=self.epsilon, delta=self.lines.privacy.delta or 0, bits=self.lines.bits
        )
        agreement = Agreement(
            digest=self.digest,
            coordinator=self.coordinator,
            group=self.group,
            analyses=self._analyses(settings.delta),
            method=method,
            schedule=schedule_for(method, settings, len(self.sites), size=1),
            settings=settings,
        )
        # The round with the least noise needs the widest words.
        exchange = max(agreement.exchanges, key=lambda each: sum(part.spend for part in each.parts))
        codec = agreement.codec(exchange, 1.0, 1, sum(part.spend for part in exchange.parts))
        check_keepers(codec, self.group, self.coordinator)
        Round.open(codec, np.zeros(1), group=self.group)
        return agreement

    def _analyses(self, delta: float) -> Sequence[Analysis[Any, Any]]:
        listed, analyses = [], []
        for number, lines in enumerate(self.lines.analyses, 1):
            with self._naming_analysis(number):
                listed.append((analysis_named(lines.get("kind")), settings_in(lines)))
        shares = [settings.share or kind.usual_share for kind, settings in listed]
        outcomes = frozenset(name for _, settings in listed for name in settings.outcomes)
        context = Context(
            schema=self.schema,
            sites=tuple(self.sites),
            epsilon=self.epsilon,
            delta=delta,
            compressed=self.lines.bits is not None,
            outcomes=outcomes,
        )
        for number, ((kind, settings), share) in enumerate(zip(listed, shares, strict=True), 1):
            with self._naming_analysis(number):
                analyses.append(analysis := kind(settings, replace(context, share=share / sum(shares))))
                if analysis.name.casefold() in {*_DEVICES, *(each.name.casefold() for each in analyses[:-1])}:
                    raise ValueError(f"the name {analysis.name!r} is taken; give it a name of its own")
                # A first sum that is too large is refused now, and not once the sites have joined.
                _ = (question := analysis.steps()[0].ask(analysis.start())) and question.layout
        return analyses

    @contextmanager
    def _naming_analysis(self, number: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(
                f"in analysis {number}, " * (not self.is_version_1) + _in_plain_words(error)
            ) from None


def _in_plain_words(error: Exception) -> str:
    return plain_reason(error) if isinstance(error, msgspec.ValidationError) else str(error)


def _keys(listed: dict[str, str]) -> dict[str, PublicKey]:
    """In the order of their names, so that the order of the lines does not matter."""
    for name in listed:
        if not (name.isprintable() and 0 < len(name) <= 100 and name == name.strip()):
            raise ValueError(f"a party's name is up to 100 printable characters, not {name[:120]!r}")
    return {name: _key(repr(name), listed[name]) for name in sorted(listed)}


def _key(whose: str, text: str) -> PublicKey:
    try:
        return PublicKey(bytes.fromhex(text))
    except ValueError:
        raise ValueError(f"the key of {whose} is not {4 * HALF_BYTES} hexadecimal digits") from None
