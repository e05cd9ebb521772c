"""A round survives its nodes, under every delivery and with the download compressed."""

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAdam, FedAvg
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.flower import records
from support.local_grid import drift, record, same_bits, small_model, training_app

COUNTS = ("replies-accepted", "replies-dropped", "replies-failed", "nodes-silent")


def counts(metrics):
    return tuple(metrics[name] for name in COUNTS)


def edited(reply, **changes):
    content = {name: value for name, value in {**reply.content, **changes}.items() if value is not None}
    return Message(RecordDict(content), metadata=reply.metadata)


def with_upload(reply, edit):
    upload = edit(records.from_blob(reply.content, records.UPLOAD))
    return edited(reply, **{records.UPLOAD: records.to_blob(upload)})


MALFORMED = {
    "cut short": lambda reply: with_upload(reply, lambda data: data[:-1]),
    "altered": lambda reply: with_upload(reply, lambda data: data[:-1] + bytes([data[-1] ^ 1])),
    "empty": lambda reply: with_upload(reply, lambda data: b""),
    "oversized": lambda reply: with_upload(reply, lambda data: data + bytes(1 << 20)),
    "no upload": lambda reply: edited(reply, **{records.UPLOAD: None}),
    "raw arrays": lambda reply: edited(reply, **{records.UPLOAD: record(small_model())}),
    "another record": lambda reply: edited(reply, **{records.UPLOAD: ConfigRecord({"hushgrad": b"x"})}),
}


def opened(nodes, grid, replies):
    """The mean of `replies` from the last round, worked out by a receiver of our own."""
    round_ = hg.Round.from_bytes(grid.sent[-1].content[records.INSTRUCTION]["round"])
    receiver = hg.Receiver(round_, nodes.key)
    for reply in replies:
        weight = reply.content["metrics"]["num-examples"] if "metrics" in reply.content else 1
        receiver.add(records.from_blob(reply.content, records.UPLOAD), weight)
    return receiver.mean()


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_reply_is_dropped_and_counted(nodes, codec, fault):
    grid = nodes.grid(codec)
    grid.tamper = lambda replies: [MALFORMED[fault](replies[0]), *replies[1:]]
    model, [metrics] = nodes.run(grid, codec)

    assert counts(metrics) == (2, 1, 0, 0)
    expected = small_model()["weight"] + opened(nodes, grid, grid.replies[1:])["weight"]
    np.testing.assert_allclose(model["weight"], expected, atol=1e-6)


def test_late_dead_repeated_and_unasked_replies_are_dropped_and_counted(nodes, codec):
    grid = nodes.grid(codec)
    nodes.run(grid, codec)
    late = grid.replies[1]
    grid.configs[4] = grid.configs.pop(3)
    unasked = grid.replies[2]

    def tamper(replies):
        copied = Message(replies[0].content, metadata=late.metadata)
        return [replies[0], replies[0], copied, late, unasked]

    grid.tamper = tamper
    model, [metrics] = nodes.run(grid, codec)

    assert counts(metrics) == (1, 4, 0, 1)
    assert metrics["upload-bytes"] == len(records.from_blob(grid.replies[3].content, records.UPLOAD))
    np.testing.assert_allclose(model["bias"], opened(nodes, grid, [grid.replies[3]])["bias"], atol=1e-6)


def test_a_node_that_the_superlink_reports_dead_is_counted_once(nodes):
    grid = nodes.grid(hg.Plain())
    notice = Message(Error(5, "unavailable"), reply_to=Message(RecordDict(), 99, "train"))
    grid.tamper = lambda replies: [*replies[:2], notice]
    _, [metrics] = nodes.run(grid, hg.Plain())
    assert counts(metrics) == (2, 0, 0, 1)


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), 1e300, [1, 2], None])
def test_a_bad_weight_is_dropped_with_its_reason(nodes, public_codec, weight, caplog):
    metrics = None if weight is None else MetricRecord({"num-examples": weight, "loss": 9.0})
    grid = nodes.grid(public_codec)
    grid.tamper = lambda replies: [edited(reply, metrics=metrics) for reply in replies[:1]] + replies[1:]
    model, [reported] = nodes.run(grid, public_codec)

    assert counts(reported) == (2, 1, 0, 0)
    assert reported["loss"] == pytest.approx((20 * 2 + 30 * 3) / 50)
    assert np.isfinite(model["weight"]).all()
    assert any("dropped" in line and "'num-examples'" in line for line in caplog.messages)


def test_odd_metrics_cost_only_themselves(nodes):
    odd = MetricRecord({"num-examples": 10, "loss": [1.0, 2.0]})
    grid = nodes.grid(hg.Plain())
    grid.tamper = lambda replies: [edited(reply, metrics=odd) for reply in replies[:1]] + replies[1:]
    _, [metrics] = nodes.run(grid, hg.Plain())
    assert (metrics["replies-accepted"], metrics["loss"]) == (3, pytest.approx(2.6))


@pytest.mark.parametrize(("offline", "min_replies"), [({3}, 3), ({1, 2, 3}, 1)])
def test_too_few_replies_leave_the_model_and_the_optimiser_as_they_were(nodes, codec, offline, min_replies):
    grid, strategy = nodes.grid(codec), FedAdam(fraction_evaluate=0)
    grid.offline = offline
    model, [metrics] = nodes.run(grid, codec, strategy=strategy, min_replies=min_replies)

    assert same_bits(model, small_model())
    assert strategy.m_t is None
    assert metrics["nodes-silent"] == len(offline)


def test_exactly_enough_replies_move_the_model(nodes):
    model, _ = nodes.run(nodes.grid(hg.Plain()), hg.Plain(), min_replies=3)
    assert not same_bits(model, small_model())


@pytest.mark.parametrize("options", [{"min_replies": 0}, {"key": None}, {"senders": []}, {"frozen": ["x"]}])
def test_bad_server_settings_are_refused_before_anything_is_sent(nodes, options):
    grid = nodes.grid(hg.Plain())
    with pytest.raises(ValueError, match=next(iter(options))):
        strategy = hg.flower.Strategy(FedAvg(), hg.Plain(), **{"key": nodes.key} | options)
        strategy.start(grid, record(small_model()))
    assert not grid.sent


def test_only_listed_senders_count_and_each_once(nodes, codec):
    listed, stranger = hg.SecretKey.generate(), hg.SecretKey.generate()
    grid = nodes.grid(codec)
    for node, identity in zip(grid.configs, [listed, listed, stranger], strict=True):
        identity.save(nodes.folder / f"{node}.key")
        grid.configs[node]["hushgrad-identity"] = str(nodes.folder / f"{node}.key")
    _, metrics = nodes.run(grid, codec, rounds=2, senders=iter([listed.public_key]))
    assert [counts(round_) for round_ in metrics] == [(1, 2, 0, 0)] * 2


@pytest.mark.parametrize("sealed", [True, False])
def test_rules_can_go_by_a_second_channel_and_are_removed(nodes, codec, sealed):
    rules = nodes.folder / "rules"
    grid = nodes.grid(codec, rule_channel=str(rules), **{} if sealed else {"to": None})
    waiting = []
    # One reply is lost, and its rule must go too.
    grid.tamper = lambda replies: waiting.extend(rules.rglob("*.rule")) or replies[:2]
    _, [metrics] = nodes.run(grid, codec, rule_channel=rules)
    assert (metrics["replies-accepted"], len(waiting)) == (2, 3)
    assert not list(rules.rglob("*.rule"))


def test_a_channel_that_is_down_costs_nothing_and_its_address_stays_at_the_node(nodes, private_codec):
    blocked = nodes.folder / "secret-place"
    blocked.touch()
    grid = nodes.grid(private_codec, rule_channel=str(blocked / "rules"))
    nodes.run(grid, private_codec, rule_channel=blocked / "rules")
    assert "second channel" in grid.errors[0]
    assert b"secret-place" not in grid.uploaded
    assert nodes.spent(1) == 0

    blocked.unlink()
    assert not grid.ask(grid.sent[0]).has_error()


def test_the_orthogonal_mask_gives_the_same_model(nodes):
    expected, _ = nodes.run(nodes.grid(hg.Ternary()), hg.Ternary())
    for node in (1, 2, 3):
        hg.Sender(hg.Ternary(), to=nodes.key.public_key, state=nodes.state(node)).forget_residual()
    grid = nodes.grid(hg.Ternary(), mask="orthogonal")
    assert same_bits(nodes.run(grid, hg.Ternary())[0], expected)

    nodes.run(grid, hg.Plain())
    assert "orthogonal" in grid.errors[0]


class Watching:
    """An app that pulls the model towards a target, and notes the weights that each call was given."""

    target = np.random.default_rng(1).normal(size=(100, 200)).astype(np.float32)

    def __init__(self):
        self.seen = {}
        self.app = training_app(self.train)
        self.app.evaluate()(self.evaluate)

    def train(self, weights, node, number):
        self.seen.setdefault(number - 1, []).append(weights["w"].tobytes())
        return drift({"w": (weights["w"] + self.target) / 2}, node, number)

    def evaluate(self, message, context):
        number = message.content["config"]["server-round"]
        self.seen.setdefault(number, []).append(message.content["arrays"]["w"].numpy().tobytes())
        return Message(RecordDict({"metrics": MetricRecord({"num-examples": 1})}), reply_to=message)

    def run(self, nodes, grid, codec, rounds):
        start = {"w": np.random.default_rng(2).normal(size=self.target.shape).astype(np.float32)}
        return nodes.run(grid, codec, start, rounds, FedAvg(), download=hg.Ternary())


def test_a_compressed_download_is_small_under_every_codec(nodes, codec):
    watching = Watching()
    grid = nodes.grid(codec, watching.app)
    watching.run(nodes, grid, codec, 3)

    assert not grid.errors
    assert max(grid.download_sizes[3:]) < min(grid.download_sizes[:3]) / 8
    assert all(len(set(copies)) == 1 for copies in watching.seen.values())
    assert len({copies[0] for copies in watching.seen.values()}) == len(watching.seen)


def test_training_converges_with_both_directions_compressed(nodes):
    watching = Watching()
    model, _ = watching.run(nodes, nodes.grid(hg.Ternary(), watching.app), hg.Ternary(), 15)
    assert np.std(model["w"] - watching.target) < 0.15


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.sampled_from(["well", "offline", "reply lost", "copy lost", "copy damaged"]), max_size=6))
def test_a_troubled_node_holds_the_same_weights_and_catches_up(nodes, troubles):
    watching, pending = Watching(), iter(troubles)
    grid = nodes.grid(hg.Plain(), watching.app)
    replica = nodes.state(3) / "model.replica"

    def tamper(replies):
        trouble = next(pending, "well")
        grid.offline = {3} if trouble == "offline" else set()
        if trouble == "copy lost":
            replica.unlink(missing_ok=True)
        if trouble == "copy damaged":
            replica.write_bytes(b"damaged")
        return replies[:2] if trouble == "reply lost" else replies

    grid.tamper = tamper
    _, metrics = watching.run(nodes, grid, hg.Plain(), 5)

    assert all(len(set(copies)) == 1 for copies in watching.seen.values())
    assert metrics[-1]["replies-accepted"] == 3
