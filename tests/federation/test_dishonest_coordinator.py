"""Whatever a coordinator signs, a site spends its epsilon once and no person moves a sum by more than a clip.

Twin sites have one key, and tables that differ in one person. Both get the same forged requests.
"""

import math
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import structs
from scipy.stats import norm

import hushgrad as hg
from hushgrad.analyses.kinds import ANALYSES
from hushgrad.codecs.secure.noisy_words import NoisyWords
from hushgrad.federation.link import Request, read_findings, read_reply, write_findings
from hushgrad.federation.site import MALFORMED
from hushgrad.protocol.round import Succession
from hushgrad.study.checking import SiteTable
from hushgrad.study.party import Party
from hushgrad.study.study import Study
from support import seeding
from support.studies import Parties, patients

EPSILON, DELTA = 3, 1e-6
COLUMNS = 'pressure = "number", years = "number", ward = { kind = "category", values = ["alpha", "bravo"] }, '
COLUMNS += 'weight = { kind = "number", from = "pressure % 7 + years % 11" }, '
COLUMNS += 'outcome = { kind = "category", values = ["healthy", "unwell"] }'
TERMS = ["ward", "weight"]
ANALYSES_OF_ALL_KINDS = """
    { kind = "prediction", label = "outcome", rounds = 10, features = ["pressure", "years", "ward"] },
    { kind = "prediction", name = "time", label = "years", event = "outcome", rounds = 2, model = "mlp" },
    { kind = "prediction", name = "trees", label = "outcome", rounds = 3, model = "trees" },
    { kind = "table", by = "outcome" },
    { kind = "survival", time = "years", event = "outcome", by = "ward" },
""" + "".join(
    f'{{ kind = "regression", name = "{family}", family = "{family}", terms = {TERMS}, {outcome} }},\n'
    for family, outcome in {
        "logistic": 'outcome = "outcome"',
        "linear": 'outcome = "pressure"',
        "poisson": 'outcome = "pressure", exposure = "years"',
        "cox": 'time = "years", event = "outcome"',
    }.items()
)


class World:
    """An honest study's requests, from which dishonest ones are made."""

    def __init__(self, folder, person):
        frames = {name: patients(seed, 150) for seed, name in enumerate(("north", "south"))}
        tables = {name: folder / f"{name}.csv" for name in frames}
        for name, frame in frames.items():
            frame.with_columns(who=np.arange(150) // 3 if person else np.arange(150)).write_csv(tables[name])
        self.parties, self.table, self.person = Parties(folder, tables), pl.read_csv(tables["north"]), person
        keys = {name: self.parties.key(name).public_key.raw.hex() for name in ("hub", *tables)}
        self.parties.study.write_text(f"""hushgrad_study = 2
            title = "All kinds"
            coordinator = "{keys["hub"]}"
            privacy = {{ epsilon = {EPSILON}, delta = {DELTA}, unit = "{"person" if person else "row"}" }}
            sites = {{ north = "{keys["north"]}", south = "{keys["south"]}" }}
            data.columns = {{ {COLUMNS} }}
            {'data.person = "who"' * person}
            analyses = [{ANALYSES_OF_ALL_KINDS}]""")
        self.study, self.key, self.honest = Study.load(self.parties.study), self.parties.key("hub"), []
        self._sites = {name: self.parties.party(name) for name in tables}
        self.parties.coordinator().run(self)
        self.honest.pop()

    def exchange(self, request, names, needed, accept):
        self.honest.append(Request.verified(request, self.study.agreement))
        for name in names:
            accept(name, self._sites[name].answer(request))

    def twins(self, folder, added):
        """The budget has room for the study many times over. The added person stands first."""
        more = pl.DataFrame(
            added if self.person else added[:1], self.table.columns[:4], orient="row"
        ).with_columns(who=-1)
        tables = [self.table, pl.concat([more, self.table], how="vertical_relaxed")]
        for index, table in enumerate(tables):
            table.write_csv(folder / f"{index}.csv")
        key = self.parties.key("north")
        return [
            Party(self.study, key, SiteTable(folder / f"{at}.csv"), folder / str(at), budget=100)
            for at in (0, 1)
        ]

    def forged(self, place, trick, value, seed):
        """An honest request with one thing changed, and a round that fits the change as far as can be."""
        asked, agreement, random = (
            self.honest[place % len(self.honest)],
            self.study.agreement,
            np.random.default_rng(seed),
        )
        if trick == "none":
            return asked
        round_ = hg.Round.from_bytes(asked.round)
        run, number, exchange = round_.run.id, round_.number, agreement.exchanges[round_.number]
        if trick == "start":
            asked, run = structs.replace(asked, start=f"3-{seed}"), run.replace(asked.start, f"3-{seed}")
        run += ":2" * (trick == "run")
        number += (trick == "number") * (seed % 5 - 2)
        findings = {at: msgspec.msgpack.decode(each) for at, each in asked.findings.items()}
        if trick in ("findings", "shapes"):
            findings = _changed(findings, value, random, trick == "shapes")
        asked = structs.replace(
            asked, findings={at: msgspec.msgpack.encode(each) for at, each in findings.items()}
        )
        codec, layout, weights = round_.codec, round_.layout, None
        try:
            typed = {
                at: read_findings(each, agreement.analyses[at].findings_type)
                for at, each in asked.findings.items()
            }
            if exchange.trains:
                (replica := hg.Replica()).apply(asked.download)
                typed = {at: structs.replace(each, weights=replica.weights) for at, each in typed.items()}
            for at, each in typed.items():
                if trick == "weights" and hasattr(each, "weights"):
                    typed[at] = structs.replace(each, weights=_cancelling(each.weights, value, random))
            if exchange.trains:
                (weights,) = (each.weights for each in typed.values())
                asked = structs.replace(asked, download=hg.Broadcaster(hg.Plain(), weights).download())
            else:
                asked = structs.replace(
                    asked, findings={at: write_findings(each) for at, each in typed.items()}
                )
            if posed := agreement.pose(exchange, typed):
                codec, layout = posed.codec, posed.question.layout
        except MALFORMED:
            weights = None
        after = Succession(run, max(number, 0))
        return structs.replace(
            asked,
            round=bytes(hg.Round.open(codec, layout, group=self.study.group, after=after, weights=weights)),
        )


def _changed(plain, value, random, reshaping):
    """Some of the numbers become `value` or a multiple of it, or some lists grow or shrink."""
    if isinstance(plain, dict):
        return {name: _changed(each, value, random, reshaping) for name, each in plain.items()}
    if isinstance(plain, list) and len(plain) == 3 and plain[0] == "float64" and isinstance(plain[2], bytes):
        values = np.frombuffer(plain[2])
        if reshaping and random.random() < 0.3:
            return ["float64", [values.size // 2], values[: values.size // 2].tobytes()]
        return [*plain[:2], np.array(_changed(values.tolist(), value, random, False), float).tobytes()]
    if isinstance(plain, list):
        if reshaping and random.random() < 0.1:
            return plain * int(random.choice([0, 2, 500]))
        return [_changed(each, value, random, reshaping) for each in plain]
    if isinstance(plain, float) and not reshaping and random.random() < 0.1:
        return [value, plain * value, -plain][random.integers(3)]
    return plain


def _cancelling(weights, value, random):
    """One category's centred features add up to nothing, so equal weights on them cancel."""
    size = np.float32(np.clip(np.nan_to_num(value, nan=1e12), -1e30, 1e30))
    signs = {
        name: np.sign(random.standard_normal((len(each), *[1] * (each.ndim - 1))))
        for name, each in weights.items()
    }
    first = random.integers(0, 6)
    chosen = {name: np.arange(each.shape[-1]) >= first for name, each in weights.items()}
    return {
        name: (each + size * signs[name] * chosen[name]).astype(np.float32) for name, each in weights.items()
    }


@pytest.fixture(scope="module", params=[False, True], ids=["rows", "people"])
def world(request, tmp_path_factory):
    seeding.restart("a dishonest coordinator")
    return World(tmp_path_factory.mktemp("world"), request.param)


def delta_at(epsilon, codecs):
    """Of Gaussian mechanisms in sequence: Balle and Wang (2018), theorem 8."""
    mu = math.sqrt(sum(codec.noise_multiplier**-2 for codec in codecs))
    return mu and norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)


def codecs_for_each_side(world, requests):
    """The rounds that someone who is trained on is in, and those that someone who is tested on is in."""
    rounds = [hg.Round.from_bytes(each.round) for each in requests]
    exchanges = world.study.agreement.exchanges
    return [
        [each.codec for each in rounds if exchanges[each.number].people != other]
        for other in ("test", "training")
    ]


def test_the_study_has_every_kind_of_analysis(world):
    assert {type(each) for each in world.study.agreement.analyses} == set(ANALYSES)


def test_the_noise_of_all_steps_together_is_that_of_the_epsilon(world):
    for codecs in codecs_for_each_side(world, world.honest):
        # With so few people, the steps that noise would drown are skipped.
        assert delta_at(EPSILON, codecs) <= DELTA < delta_at(0.9 * EPSILON, codecs)


TRICKS = [
    "none",
    "reopened",
    "start",
    "run",
    "number",
    "findings",
    "findings",
    "shapes",
    "weights",
    "weights",
]
VALUES = st.sampled_from([1e12, -1e12, 1e30, 1e300, 1e-300, 0.0, 7.5, math.inf, math.nan])
# How far to move on, in requests. It may be back.
MOVES = st.tuples(
    st.sampled_from([1, 1, 1, 2, 3, 5, 0, -1]), st.sampled_from(TRICKS), VALUES, st.integers(0, 999)
)
NUMBERS = st.sampled_from([1e300, -1e9, 0.0, 55.0, 120.0, None])
ADDED = st.lists(
    st.tuples(
        NUMBERS, NUMBERS, st.sampled_from(["alpha", "zulu", ""]), st.sampled_from(["healthy", "unwell", ""])
    ),
    min_size=1,
    max_size=5,
)


@settings(max_examples=12)
@given(first=st.integers(0, 40), moves=st.lists(MOVES, min_size=4, max_size=14), added=ADDED)
@example(
    first=0,
    moves=[(at % 2, trick, 0.0, 1) for at, trick in enumerate(["start", "none", "run", "reopened"] * 9)],
    added=[(0.0, 0.0, "", "")],
)
def test_no_sequence_of_requests_costs_more_than_the_study(world, first, moves, added):
    play(world, first, moves, added)


def test_weights_that_cancel_do_not_let_one_person_change_the_others(world):
    """A site answers a step once, so each set of weights needs new twins."""
    numbers = [hg.Round.from_bytes(each.round).number for each in world.honest]
    trains = [world.study.agreement.exchanges[number].trains for number in numbers]
    for seed in range(12):
        moves = [(1, "weights", 1e12, seed)] * 2
        assert play(world, trains.index(True), moves, [(120.0, 55.0, "alpha", "unwell")]) == 2


def test_a_linear_model_s_steps_hold_under_forged_weights_and_whiteners(world):
    numbers = [hg.Round.from_bytes(each.round).number for each in world.honest]
    steps = [world.study.agreement.exchanges[number].parts[0].step for number in numbers]
    first = next(at for at, step in enumerate(steps) if "products of features" in step.leaves)
    added = [(120.0, 55.0, "alpha", "unwell")]
    assert play(world, first, [(1, "weights", 1e12, seed) for seed in range(10)], added) == 10
    assert play(world, first, [(1, "findings", 1e30, seed) for seed in range(10)], added) > 0


def test_the_steps_of_trees_hold_under_forged_bins_and_tables(world):
    numbers = [hg.Round.from_bytes(each.round).number for each in world.honest]
    steps = [world.study.agreement.exchanges[number].parts[0].step for number in numbers]
    first = next(at for at, step in enumerate(steps) if "trees' leaves" in step.leaves)
    for trick, value in [("findings", 7.5), ("findings", 1e8), ("shapes", 0.0)]:
        # Most forgeries are refused, so each step is tried several times.
        moves = [(int(seed % 4 == 0), trick, value, seed) for seed in range(20)]
        assert play(world, first, [*moves, (0, "none", 0.0, 0)], [(1e300, 55.0, "zulu", "unwell")]) > 0


def play(world, first, moves, added):
    """Check every promise while twins get forged requests. Returns how many steps they answered."""
    sums, centres, answers, answered = [], NoisyWords.centres, {}, {}

    def recorded(scheme, summed):
        sums.append(np.append(summed.total, summed.people))
        return centres(scheme, summed)

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(NoisyWords, "centres", recorded)
        twins, place = world.twins(Path(folder), added), first - 1
        for step, *trick in moves:
            asked, replies = world.forged(place := place + step, *trick), []
            sums.clear()
            for site in twins:
                try:
                    replies.append(read_reply(site.answer(asked.signed(world.study.agreement, world.key))))
                except (hg.MessageError, hg.StateError) as refusal:
                    replies.append(str(refusal))
            if isinstance(replies[0], str) or isinstance(replies[1], str):
                assert replies[0] == replies[1], "a refusal hinges on a person"
                continue
            number = hg.Round.from_bytes(asked.round).number
            assert answers.setdefault(number, replies) == replies, "a step was answered in two ways"
            answered[number] = asked
            if sums:
                # In clips, which is what the noise is made for. The last value counts the people.
                moved = sums[1] - sums[0]
                assert np.linalg.norm(moved[:-1]) <= 1 + 1e-4 and moved[-1] in (0, 1)
        assert all(site._state.spent()[:3] in [(0, 0, 0), (1, EPSILON, DELTA)] for site in twins)
    assert len({each.start for each in answered.values()}) <= 1
    assert all(
        delta_at(EPSILON, codecs) <= DELTA for codecs in codecs_for_each_side(world, answered.values())
    )
    return len(answered)
