"""The node decides: what it accepts, what it spends, and what may leave it."""

import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

import hushgrad as hg
from hushgrad.flower import records
from support.local_grid import LocalGrid, drift, record, same_bits, small_model, training_app

MARKER = "marker-7f3a"
NUMBER = 0.123456789
SECRET = np.full(63, 1234.5678, np.float32).reshape(9, 7)


def private(epsilon=8):
    return hg.Private(epsilon=epsilon, clip=1)


def leaked(grid):
    traces = [MARKER.encode(), struct.pack("<d", NUMBER), SECRET.tobytes()[:16], b"num-examples"]
    return [trace for trace in traces if trace in grid.uploaded]


def telling(message, context, arrays=True):
    content = {
        "metrics": MetricRecord({"num-examples": 5, "loss": NUMBER}),
        "notes": ConfigRecord({"a": MARKER}),
    }
    if arrays:
        content["arrays"] = record(small_model() | {"weight": SECRET})
    return Message(RecordDict(content), reply_to=message)


def raising(message, context):
    raise RuntimeError(MARKER)


def raising_our_error(message, context):
    raise hg.UpdateError(MARKER)


def failing(message, context):
    return Message(Error(0, MARKER), reply_to=message)


def exiting(message, context):
    sys.exit(MARKER)


def returning(weights):
    return lambda message, context: Message(RecordDict({"arrays": record(weights)}), reply_to=message)


FAULTS = {
    "raising": raising,
    "raising our error": raising_our_error,
    "failing": failing,
    "exiting": exiting,
    "no reply": lambda message, context: None,
    "no arrays": lambda message, context: telling(message, context, arrays=False),
    "nan": returning(small_model() | {"bias": np.full(9, np.nan, np.float32)}),
    "enormous": returning(small_model() | {"bias": np.full(9, 1e300)}),
    "extra tensor": returning(small_model() | {MARKER: SECRET}),
}


def app_of(handler, mods=None):
    app = ClientApp(mods=[hg.flower.mod] if mods is None else mods)
    for register in (app.train, app.evaluate, app.query):
        register()(handler)
        register("custom")(handler)
    return app


def ask_directly(grid, message_type):
    content = RecordDict({"arrays": record(small_model()), "config": ConfigRecord({"server-round": 1})})
    return grid.ask(Message(content, dst_node_id=1, message_type=message_type))


def test_the_markers_do_reach_a_server_without_the_mod():
    grid = LocalGrid(app_of(telling, mods=[]), {1: {}})
    ask_directly(grid, "query")
    assert len(leaked(grid)) == 4


@pytest.mark.parametrize("handler", [telling, *FAULTS.values()], ids=["telling", *FAULTS])
def test_no_marker_leaves_a_private_node(nodes, private_codec, handler):
    grid = nodes.grid(private_codec, app_of(handler))
    _, [metrics] = nodes.run(grid, private_codec, strategy=FedAvg())
    for message_type in ["train", "train.custom", "evaluate", "evaluate.custom", "query", "query.custom"]:
        assert ask_directly(grid, message_type).has_error()

    assert not leaked(grid)
    assert metrics["replies-accepted"] == 3


@pytest.mark.parametrize("fault", FAULTS)
def test_a_private_failure_looks_like_any_report_and_is_logged(nodes, private_codec, fault, caplog):
    def handler(message, context):
        return (FAULTS[fault] if context.node_id == 1 else telling)(message, context)

    grid = nodes.grid(private_codec, app_of(handler))
    nodes.run(grid, private_codec)

    assert [list(reply.content) for reply in grid.replies] == [[records.UPLOAD]] * 3
    assert len({len(records.from_blob(reply.content, records.UPLOAD)) for reply in grid.replies}) == 1
    assert (nodes.spent(1), nodes.spent(2)) == (0, private_codec.epsilon)
    assert "zero update" in caplog.text


def test_a_private_failure_does_not_show_on_the_second_channel(nodes, monkeypatch):
    from hushgrad.transport.channel import RuleChannel

    puts, put = [], RuleChannel.put
    monkeypatch.setattr(RuleChannel, "put", lambda *arguments: puts.append(put(*arguments)))
    channel = str(nodes.folder / "rules")
    nodes.run(
        nodes.grid(private(), app_of(FAULTS["nan"]), rule_channel=channel), private(), rule_channel=channel
    )
    assert len(puts) == 3


def test_the_private_mean_is_unweighted_and_a_failure_counts_as_zero(nodes):
    def train(weights, node, number):
        return {"w": weights["w"] + [0.6, 0.0, np.nan][node - 1] * np.eye(4, dtype=np.float32)[0]}

    grid = nodes.grid(private(2000), training_app(train))
    grid.configs[1]["hushgrad-share-metrics"] = grid.configs[2]["hushgrad-share-metrics"] = True
    model, _ = nodes.run(grid, private(2000), {"w": np.zeros(4, np.float32)})
    # The noise has a deviation of 0.01, so a false alarm is far rarer than 1e-6. Weights would give 0.1.
    np.testing.assert_allclose(model["w"], [0.2, 0, 0, 0], atol=0.07)


def test_a_node_may_choose_to_share_metrics_but_never_text_or_arrays(nodes):
    grid = nodes.grid(private(), app_of(telling), share_metrics=True)
    _, [metrics] = nodes.run(grid, private(), strategy=FedAvg())
    assert metrics["loss"] == nodes.result.evaluate_metrics_clientapp[1]["loss"] == pytest.approx(NUMBER)
    assert list(ask_directly(grid, "query.custom").content) == ["metrics"]

    grid.app = app_of(raising)
    _, [metrics] = nodes.run(grid, private(), strategy=FedAvg())
    ask_directly(grid, "query")
    assert (metrics["replies-failed"], nodes.spent(1)) == (3, 8)
    assert leaked(grid) == [struct.pack("<d", NUMBER), b"num-examples"]


def test_a_node_with_no_budget_gives_a_private_run_nothing(nodes):
    grid = nodes.grid(hg.Plain(), app_of(lambda *given: telling(*given, arrays=False)))
    _, [metrics] = nodes.run(grid, private(), strategy=FedAvg())
    assert metrics["replies-failed"] == 3
    assert "hushgrad-epsilon" in grid.errors[0]
    assert not leaked(grid)


@pytest.mark.parametrize("message_type", ["train", "train.custom", "evaluate", "query", "query.custom"])
def test_raw_arrays_never_leave_any_node(nodes, message_type):
    grid = nodes.grid(hg.Ternary(), app_of(telling))
    reply = ask_directly(grid, message_type)
    assert reply.content["metrics"]["loss"] == NUMBER if message_type == "evaluate" else reply.has_error()
    assert SECRET.tobytes()[:16] not in grid.uploaded


def test_a_second_array_record_is_refused(nodes):
    def handler(message, context):
        reply = telling(message, context)
        reply.content["control"] = record({"c": SECRET})
        return reply

    grid = nodes.grid(hg.Ternary(), app_of(handler))
    nodes.run(grid, hg.Ternary())
    assert "exactly one ArrayRecord" in grid.errors[0]
    assert not leaked(grid)


def test_an_open_node_passes_on_metrics_and_errors(nodes):
    grid = nodes.grid(hg.Ternary(), app_of(lambda *given: telling(*given, arrays=False)))
    assert ask_directly(grid, "query").content["notes"]["a"] == MARKER
    for handler in (raising, failing):
        grid.app = app_of(handler)
        assert MARKER in ask_directly(grid, "query").error.reason


def test_an_app_without_the_mod_does_not_find_the_model(nodes):
    grid = nodes.grid(hg.Ternary(), training_app(drift, mods=[]))
    _, [metrics] = nodes.run(grid, hg.Ternary())
    assert metrics["replies-failed"] == 3


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (lambda: private(8.001), "epsilon 8.001"),
        (lambda: hg.SqSGD(epsilon=400, clip=1), "epsilon 400"),
        (lambda: hg.Plain(), "gives no privacy"),
        (lambda: hg.Ternary(), "gives no privacy"),
    ],
)
def test_a_server_cannot_weaken_privacy(nodes, asked, reason):
    grid = nodes.grid(private(8), app_of(telling))
    grid.run_config = {"hushgrad-epsilon": 1e4, "hushgrad-budget": 1e9, "hushgrad-share-metrics": True}
    model, _ = nodes.run(grid, asked())

    assert [reason in error for error in grid.errors] == [True] * 3
    assert same_bits(model, small_model())
    assert not leaked(grid)
    assert nodes.spent(1) == 0


def test_a_server_with_no_codec_is_refused(nodes):
    grid = nodes.grid(private(), app_of(telling))
    FedAvg(fraction_evaluate=0).start(grid, record(small_model()), 1)
    assert ["no codec" in error for error in grid.errors] == [True] * 3
    assert not leaked(grid)


def test_a_server_with_another_key_opens_nothing(nodes):
    grid = nodes.grid(hg.Plain())
    nodes.key = hg.SecretKey.generate()
    _, [metrics] = nodes.run(grid, hg.Plain())
    assert (metrics["replies-accepted"], metrics["replies-dropped"]) == (0, 3)


@pytest.mark.parametrize(
    ("settings", "asked", "reports"),
    [
        ({"epsilon": 2, "budget": 5}, 2, 2),
        ({"epsilon": 2, "budget": None}, 2, 1),
        ({"epsilon": 2, "budget": None}, 1, 2),
        ({"epsilon": None, "budget": 3}, 1, 3),
        ({"epsilon": None, "budget": 3}, 4, 0),
    ],
)
def test_the_budget_holds_across_runs(nodes, settings, asked, reports):
    accepted = []
    for _ in range(2):
        grid = nodes.grid(private(), **settings)
        accepted += [metrics["replies-accepted"] for metrics in nodes.run(grid, private(asked), rounds=2)[1]]

    assert accepted == [3] * reports + [0] * (4 - reports)
    assert "budget" in grid.errors[-1]
    assert nodes.spent(2) == reports * asked


def test_a_delta_lets_more_reports_fit(nodes):
    _, metrics = nodes.run(nodes.grid(private(0.1), budget=0.75, delta=0.01), private(0.1), rounds=8)
    assert metrics[-1]["replies-accepted"] == 3


def test_a_node_is_charged_for_the_rounds_that_it_joins(nodes):
    grid = nodes.grid(private(1))
    nodes.run(grid, private(1), rounds=2)
    grid.offline = {2}
    nodes.run(grid, private(1), rounds=8)
    assert (nodes.spent(1), nodes.spent(2)) == (10, 2)


def test_a_repeated_request_gets_the_same_report_for_free(nodes, private_codec):
    grid = nodes.grid(private_codec, budget=private_codec.epsilon)
    nodes.run(grid, private_codec)
    assert grid.ask(grid.sent[0]).content == grid.replies[0].content
    assert nodes.spent(1) == private_codec.epsilon


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{}"), lambda path: path.unlink()])
def test_a_damaged_ledger_is_never_reset(nodes, private_codec, damage):
    grid = nodes.grid(private_codec)
    nodes.run(grid, private_codec)
    damage(nodes.state(1) / "ledger.json")
    _, metrics = nodes.run(grid, private_codec, rounds=2)
    assert [round_["replies-accepted"] for round_ in metrics] == [2, 2]
    assert "ledger" in grid.errors[-1]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"epsilom": 1}, "unknown setting, hushgrad-epsilom"),
        ({"state": None}, "missing required field hushgrad-state"),
        ({"state": "state"}, "absolute path"),
        ({"to": None}, "public key"),
        ({"to": "/no/such/key.pub"}, "key.pub"),
        ({"epsilon": "8"}, "got `str` - at hushgrad-epsilon"),
        ({"epsilon": float("nan")}, "hushgrad-epsilon must be a number"),
        ({"budget": float("inf")}, "budget"),
        ({"budget": 0}, "budget"),
        ({"delta": 1}, "delta"),
        ({"share_metrics": "false"}, "got `str` - at hushgrad-share-metrics"),
        ({"mask": "none"}, "mask"),
    ],
)
def test_bad_settings_are_named_and_nothing_leaves(nodes, settings, reason):
    grid = nodes.grid(private(), app_of(telling), **settings)
    nodes.run(grid, private())
    assert [reason in error for error in grid.errors] == [True] * 3
    assert not leaked(grid)


@pytest.mark.parametrize("config", [{}, {"partition-id": 0}, {"hushgrad_epsilon": 1}, {"Hushgrad.to": "/k"}])
def test_a_node_without_settings_answers_nothing(nodes, config):
    grid = LocalGrid(app_of(telling), {1: config})
    assert "hushgrad-state" in ask_directly(grid, "query").error.reason


def test_an_instruction_in_a_later_format_is_refused(nodes):
    grid = nodes.grid(hg.Plain())
    nodes.run(grid, hg.Plain())
    grid.sent[0].content[records.INSTRUCTION]["format"] += 1
    assert "format" in grid.ask(grid.sent[0]).error.reason


def test_simulated_nodes_share_settings_but_not_state(nodes):
    (nodes.folder / "hushgrad-simulation.toml").write_text(
        'hushgrad-to = "receiver.pub"\nhushgrad-state = "state"\nhushgrad-epsilon = 8\n'
    )
    accepted = []
    for first_id in (1, 11):  # each simulation gives its nodes new ids
        configs = {first_id + part: {"partition-id": part, "num-partitions": 3} for part in range(3)}
        _, [metrics] = nodes.run(LocalGrid(training_app(drift), configs), private())
        accepted.append(metrics["replies-accepted"])
    assert accepted == [3, 0]


def test_a_simulations_keys_may_have_a_new_state_for_each_experiment(nodes):
    from hushgrad.flower.client.node_config import read_settings

    key, other = hg.SecretKey.generate(), hg.SecretKey.generate()
    key.save(nodes.folder / "site-0.key")
    group, codec = hg.Group([key.public_key, other.public_key]), hg.Secure(bits=32)
    group.save(nodes.folder / "group.json")
    files = 'hushgrad-to = "receiver.pub"\nhushgrad-group = "group.json"\nhushgrad-identity = "site-0.key"\n'
    for state in ("first", "second"):
        (nodes.folder / "hushgrad-simulation.toml").write_text(f'{files}hushgrad-state = "{state}"')
        sender = read_settings({"partition-id": 0}).sender_for(codec)
        sender.send(np.ones(2), hg.Round.open(codec, np.ones(2), group=group))
        assert (nodes.folder / state / "partition-0" / "ledger.json").exists()


def test_the_mod_can_be_pickled_and_loads_little():
    assert pickle.loads(pickle.dumps(hg.flower.mod)) is hg.flower.mod
    heavy = {"numba", "scipy", "torch", "fsspec", "hushgrad.flower.server.strategy"}
    code = f"import sys; from hushgrad.flower import mod; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
