"""The one training loop. It reaches its sites only through a link, and sees only what they send."""

import math
from collections.abc import Callable
from dataclasses import replace
from os import urandom
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hushgrad.analyses.column_statistics.moments import Moments
from hushgrad.analyses.column_statistics.ranges import Ranges
from hushgrad.analyses.metrics.from_sums import Tallies
from hushgrad.analyses.metrics.results import Point, Result, Scorecard
from hushgrad.analyses.prediction.intercepts import Miscalibration
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.sgd.networks.network import Network, Weights
from hushgrad.analyses.sgd.server_optimiser import along_mean, down_gradient
from hushgrad.codecs.base import Codec
from hushgrad.codecs.plain import Plain
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.errors import MessageError, StateError
from hushgrad.federation.agreement import Agreement, Findings
from hushgrad.federation.checkpoint import part, read_checkpoint, stored, under, write_checkpoint
from hushgrad.federation.downlink import Downlink
from hushgrad.federation.link import Link, Request, read_reply
from hushgrad.model.weights.modules import statistics
from hushgrad.model.weights.values import named_arrays
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round, Succession
from hushgrad.training.agenda import Agenda, Step
from hushgrad.transport.keys import SecretKey

# Enough points for a curve.
_POINTS = 20
# Exact sums pass through float32, so a count is taken to be this uncertain.
_ROUNDING = 1e-3


class Tally(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """All of a coordinator's state but its arrays.

    Attributes:
        digest: The agreement's.
        run: Random, so that sites' ledgers can tell a fresh start from more of the same run.
        index: The step that is open, as `round`.
        unlocking: The round's messages, once the keepers may have been asked about them.
        versions: Which model each cohort last downloaded.
        variance: Of the noise in each value of the sum that is being gathered.
    """

    digest: str = ""
    run: str
    findings: bytes
    index: int = 0
    round: bytes = b""
    unlocking: list[bytes] = []
    updates: int = 0
    upload_bytes: int = 0
    download_bytes: int = 0
    float32_bytes: int = 0
    versions: dict[str, str] = {}
    variance: float = 0.0
    history: list[Point] = []
    scorecard: Scorecard | None = None


class Coordinator:
    """Takes the sites through an agreement's steps.

    Args:
        agreement: The run's settings.
        key: The coordinator's secret key.
        checkpoint: A file that holds each round before it leaves. So after a kill the sites are asked for
            the same round, and it costs them nothing. An existing one is resumed.
        state: What `state()` gave, for a caller that keeps checkpoints itself.

    Raises:
        ValueError: The key is not the agreement's coordinator's.
        StateError: The checkpoint is damaged, or is another agreement's.
    """

    def __init__(
        self,
        agreement: Agreement,
        key: SecretKey,
        checkpoint: Path | None = None,
        state: Weights | None = None,
    ) -> None:
        if key.public_key != agreement.coordinator:
            raise ValueError("this key is not the coordinator's")
        self.agreement, self.agenda = agreement, Agenda(agreement)
        self._key, self._checkpoint = key, checkpoint
        self.weights: Weights = {}
        self._memory: Weights = {}
        if checkpoint and checkpoint.exists():
            state = read_checkpoint(checkpoint, "start a new study")
        self.tally = Tally(digest=agreement.digest, run=urandom(16).hex(), findings=bytes(agreement.known))
        if state:
            self.tally = msgspec.json.decode(state["coordinator"].tobytes(), type=Tally)
            self.weights, self._memory = part("server", state), part("memory", state)
        if checkpoint and self.tally.digest != agreement.digest:
            raise StateError(f"the checkpoint {checkpoint} belongs to a run with other settings")
        self._learn(Findings.from_bytes(self.tally.findings), part("clients", state or {}))
        if not self.tally.round and not self.finished:
            self._open(None)

    @property
    def progress(self) -> tuple[int, int]:
        """How many steps are done, and how many there are."""
        return self.tally.index, len(self.agenda.steps) - 1

    @property
    def finished(self) -> bool:
        return self._step.kind == "finish"

    @property
    def model(self) -> SavedModel:
        """The model as it stands."""
        return SavedModel.of(self.agreement, self.network.recipe, self.weights)

    def run(self, link: Link, watch: Callable[["Coordinator"], None] = lambda _: None) -> Result:
        """Play the steps that are left, calling `watch` after each, and give the sites the final model."""
        while not self.finished:
            self.play(link)
            watch(self)
        result = self.result()
        final = Downlink(Plain(), self.weights, self.network.layout, {}, whole=True).download()
        request = Request(result=result, findings=self.tally.findings, download=final)
        parties = list(dict.fromkeys(self.agreement.parties("members") + self.agreement.parties("keepers")))
        link.exchange(request.signed(self.agreement, self._key), parties, 0, lambda *_: None)
        return result

    def result(self) -> Result:
        agreement, tally, size = self.agreement, self.tally, self.network.layout.size
        return Result(
            method=agreement.name,
            model=agreement.model,
            codec=self.agenda.training_codec(self._findings, size).settings,
            values=size,
            clients=agreement.schedule.clients,
            rounds=agreement.schedule.rounds,
            updates=tally.updates,
            upload_bytes=tally.upload_bytes,
            download_bytes=tally.download_bytes,
            float32_bytes=tally.float32_bytes,
            epsilon=agreement.epsilon_after(agreement.schedule.rounds),
            delta=agreement.delta,
            simulated=agreement.simulated,
            digest=agreement.digest,
            scorecard=tally.scorecard,
            history=tuple(tally.history),
        )

    def state(self) -> Weights:
        """Everything that `state=` needs to go on from the open round."""
        held = self._downlink.weights if self.weights else {}
        arrays = under("server", self.weights) | under("clients", held) | under("memory", self._memory)
        return arrays | {"coordinator": stored(msgspec.json.encode(self.tally))}

    @property
    def _step(self) -> Step:
        return self.agenda.steps[self.tally.index]

    def _learn(self, findings: Findings, held: Weights) -> None:
        """Take in what is known of the data. With a recipe, the model can be built."""
        self._findings, self.tally.findings = findings, bytes(findings)
        if findings.recipe:
            self.network = Network.of(self.agreement.model, findings.recipe, self.agreement.settings.seed)
            self.weights = {name: self.weights.get(name, start) for name, start in self.network.start.items()}
            self._send_down({name: held.get(name, own) for name, own in self.weights.items()})

    def _send_down(self, held: Weights) -> None:
        agreement, layout = self.agreement, self.network.layout
        codec = agreement.settings.download_codec(agreement.method, layout.size)
        self._downlink = Downlink(codec, held, layout, self.tally.versions, whole=not agreement.simulated)

    def _open(self, after: Succession | None) -> None:
        """Make the step's round, count what its clients will download, and store it."""
        agreement, tally, step = self.agreement, self.tally, self._step
        if after is None or step.purpose == "test":
            after = Succession(f"{agreement.digest}:{tally.run}:{step.purpose}", tally.index)
        if step.kind == "train":
            layout = self.network.layout
            codec = self.agenda.training_codec(self._findings, layout.size)
            round_ = Round.open(
                codec, layout, group=agreement.group, after=after, weights=self._downlink.weights
            )
        else:
            like, norm = self._summed_arrays()
            codec, exact = self.agenda.summing_codec(step.kind, norm), () if agreement.private else "*"
            round_ = Round.open(codec, like, exact=exact, group=agreement.group, after=after)
        tally.round, tally.unlocking = bytes(round_), []
        if step.purpose == "training":
            cohort = agreement.schedule.cohort(tally.index)
            tally.download_bytes += len(cohort) * len(tally.round)
            tally.download_bytes += self._downlink.deliver(cohort) if self.weights else 0
        self._save()

    def _summed_arrays(self) -> tuple[Weights, float]:
        """What a step other than training adds up, and the largest norm of one person's part."""
        if self._step.kind == "statistics":
            return named_arrays(statistics(self.network.module)), math.inf
        stage = self.agenda.stage(self._step.kind, self._findings)
        return {"sums": np.zeros(stage.size)}, stage.norm

    def _save(self) -> None:
        if self._checkpoint:
            write_checkpoint(self._checkpoint, self.state())

    def play(self, link: Link) -> None:
        """Play the open step, and open the next."""
        tally, step, round_ = self.tally, self._step, Round.from_bytes(self.tally.round)
        receiver, sent = self._collect(link, round_)
        if step.kind == "train":
            self._train(receiver, round_.codec)
        elif step.kind == "statistics":
            self.weights = self.weights | receiver.mean()
        else:
            self._gather(receiver, round_.codec)
        if step.purpose == "training":
            tally.updates += receiver.count
            tally.upload_bytes += sent
            tally.float32_bytes += 4 * round_.layout.size * receiver.count
        tally.index += 1
        self._note_point()
        if self.finished:
            tally.round, tally.unlocking = b"", []
            self._save()
            return
        if self._step.kind in ("statistics", "score"):
            # These measure the final weights themselves, not what compression has let through of them.
            self._send_down(self.weights)
        elif self.weights and step.kind in ("train", "calibrate"):
            self._downlink.publish(self.weights)
        self._open(receiver.succession())

    def _collect(self, link: Link, round_: Round) -> tuple[Receiver, int]:
        """The round's sum, ready to be read, and the bytes that it took."""
        agreement, group, tally = self.agreement, self.agreement.group, self.tally
        receiver, kept, sizes = Receiver(round_, self._key), list(tally.unlocking), [0]

        def accept(_: str, reply: bytes) -> None:
            for message, weight in self._messages_in(reply):
                receiver.add(message, 1.0 if group else weight)
                sizes[0] += len(message)
                kept.extend([message] if group and group.keepers else [])

        def unlock(_: str, reply: bytes) -> None:
            for answer, _weight in self._messages_in(reply):
                receiver.unlock(answer)
                sizes[0] += len(answer)

        for message in kept:
            receiver.add(message)
            sizes[0] += len(message)
        if not kept:
            download = self._downlink.download() if self.weights else b""
            request = Request(round=tally.round, findings=tally.findings, download=download)
            needed = group.quorum if group else 1
            link.exchange(request.signed(agreement, self._key), agreement.parties("members"), needed, accept)
        if keepers := agreement.parties("keepers"):
            request = Request(unlock=receiver.request())
            # A keeper answers for one set of members, so a restart must ask about the same.
            tally.unlocking = kept
            self._save()
            link.exchange(request.signed(agreement, self._key), keepers, len(keepers), unlock)
        return receiver, sizes[0]

    def _messages_in(self, reply: bytes) -> list[tuple[bytes, float]]:
        messages = read_reply(reply)
        if len(messages) != 1 and not self.agreement.simulated:
            raise MessageError("a site's reply holds one message")
        return messages

    def _train(self, receiver: Receiver, codec: Codec) -> None:
        training, given = self.agenda.training, (self.agreement, self.network)
        turn = range(self.tally.index - training.start, len(training))
        if isinstance(codec, SecureDP):
            deviation = math.sqrt(self._variance(receiver, codec, 1))
            self.weights = down_gradient(*given, receiver, deviation, self.weights, self._memory, turn)
        else:
            self.weights = along_mean(*given, codec, self.weights, receiver.mean(), turn)

    def _variance(self, receiver: Receiver, codec: Codec, size: int) -> float:
        """Of the noise in each value of a round's total."""
        if isinstance(codec, SecureDP) and self.agreement.group:
            return codec.noise_deviation(receiver.count, self.agreement.group.quorum) ** 2
        return receiver.count * codec.noise_variance(size)

    def _gather(self, receiver: Receiver, codec: Codec) -> None:
        """Add a round to the step's sum, and act on the sum once it is whole."""
        tally, stage = self.tally, self.agenda.stage(self._step.kind, self._findings)
        self._memory["sums"] = self._memory.get("sums", 0) + receiver.total()["sums"]
        tally.variance += self._variance(receiver, codec, stage.size)
        if self._step.closes:
            self._conclude(stage, self._memory.pop("sums"), math.sqrt(tally.variance))
            tally.variance = 0.0

    def _conclude(self, stage: Any, total: Any, deviation: float) -> None:
        if isinstance(stage, Ranges):
            self._learn(replace(self._findings, ranges=dict(stage.next(total, deviation).ranges)), {})
        elif isinstance(stage, Moments):
            recipe = stage.next(total, max(deviation, _ROUNDING))
            self._learn(Findings(recipe=recipe, people=stage.people(total)), {})
        elif isinstance(stage, Miscalibration):
            people = float(self._memory["people"]) / len(self.agenda.training)
            self.weights = self.network.shifted(self.weights, stage.shift(total, deviation, people))
        elif isinstance(stage, Tallies):
            self.tally.scorecard = stage.scorecard(
                total, deviation, not self.agreement.locally_private or self.agreement.settings.per_row
            )

    def _note_point(self) -> None:
        tally, rounds = self.tally, self.agreement.schedule.rounds
        done = self.agenda.rounds_done(tally.index)
        if done == 1 or done * _POINTS // rounds > (done - 1) * _POINTS // rounds > -1:
            sent = {"upload_bytes": tally.upload_bytes, "download_bytes": tally.download_bytes}
            point = Point(round=done, epsilon=self.agreement.epsilon_after(done), scores={}, **sent)
            tally.history = [*(each for each in tally.history if each.round < done), point]
