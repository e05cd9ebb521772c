"""Stored bytes that every later release must open. Add to tests/vectors; never change what is there."""

import json
from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from support.readers import group as group_reader
from support.readers import secure as secure_reader
from support.readers.ternary import read_ternary

VECTORS = json.loads((Path(__file__).parents[1] / "vectors" / "v1.json").read_text())
ROUNDS = {case["method"]: case for case in VECTORS["rounds"]}
VERSION_2 = json.loads((Path(__file__).parents[1] / "vectors" / "v2.json").read_text())
KEY_FILE = bytes.fromhex(VECTORS["secret_key_file"])
KEY = hg.SecretKey.from_bytes(KEY_FILE)


def unhex(named):
    return {name: bytes.fromhex(text) for name, text in named.items()}


def write_files(folder, named):
    for name, content in unhex(named).items():
        (folder / name).write_bytes(content)


def test_key_files_open():
    assert KEY.raw == bytes(range(64))
    assert hg.PublicKey.from_bytes(bytes.fromhex(VECTORS["public_key_file"])) == KEY.public_key


@pytest.mark.parametrize("method", ROUNDS)
def test_rounds_and_messages_open(method, tmp_path):
    case = ROUNDS[method]
    write_files(tmp_path, case["rules"])
    round_ = hg.Round.from_bytes(bytes.fromhex(case["round"]))
    receiver = hg.Receiver(round_, KEY, tmp_path)
    for message in case["messages"]:
        receiver.add(bytes.fromhex(message))
    # A private codec's scale comes from logarithms, whose last bit may differ between machines.
    tolerance = 1e-6 if hasattr(round_.codec, "epsilon") else 0
    for name, tensor in receiver.mean().items():
        stored = np.frombuffer(bytes.fromhex(case["mean"][name]), tensor.dtype)
        np.testing.assert_allclose(tensor.ravel(), stored, rtol=tolerance)


@pytest.mark.parametrize("message", range(4))
def test_the_format_page_is_enough_to_read_a_message(message):
    case = ROUNDS["ternary"]
    round_bytes, message = bytes.fromhex(case["round"]), bytes.fromhex(case["messages"][message])
    tensors = read_ternary(round_bytes, message, KEY_FILE, unhex(case["rules"]))
    np.testing.assert_allclose(tensors["w"], [0.7, 0, 0.7, -0.7, 0, 0], rtol=1e-6)
    assert len(tensors) == 4
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor, np.frombuffer(bytes.fromhex(case["mean"][name]), tensor.dtype))


def test_a_state_folder_opens(tmp_path):
    state = VECTORS["state"]
    write_files(tmp_path, state["files"])
    round_ = hg.Round.from_bytes(bytes.fromhex(state["round"]))
    sender = hg.Sender(round_.codec, KEY.public_key, budget=6, state=tmp_path)
    assert sender.spent == state["spent"]
    assert sender.resend(round_).hex() == state["message"]
    update = {"w": np.zeros((2, 3)), "b": np.zeros(3)}
    sender.send(update, hg.Round.open(round_.codec, like=round_.layout))
    with pytest.raises(hg.BudgetExceeded):
        sender.check_budget()


def test_downloads_open():
    replica = hg.Replica()
    for download in VECTORS["download"]["downloads"]:
        replica.apply(bytes.fromhex(download))
    assert {name: a.tobytes() for name, a in replica.weights.items()} == unhex(VECTORS["download"]["weights"])


def stored_exchange(case):
    """A round of version 2, its messages and its keepers' answers."""
    messages, answers = ([bytes.fromhex(each) for each in case[kind]] for kind in ("messages", "answers"))
    return bytes.fromhex(case["round"]), messages, answers


@pytest.mark.parametrize("name", VERSION_2["rounds"])
def test_rounds_of_version_2_open(name):
    case = VERSION_2["rounds"][name]
    round_bytes, messages, answers = stored_exchange(case)
    receiver = hg.Receiver(hg.Round.from_bytes(round_bytes), KEY)
    for message in messages:
        receiver.add(message)
    if answers:
        assert receiver.request().hex() == case["request"]
    for answer in answers:
        receiver.unlock(answer)
    np.testing.assert_allclose(receiver.mean()["w"].ravel(), stored_mean(case), rtol=1e-5, atol=1e-6)


def stored_mean(case):
    return np.frombuffer(bytes.fromhex(case["mean"]), np.float32)


@pytest.mark.parametrize("name", [name for name in VERSION_2["rounds"] if name.startswith("secure,")])
def test_the_format_pages_are_enough_to_read_a_groups_sum(name):
    case = VERSION_2["rounds"][name]
    round_bytes, messages, answers = stored_exchange(case)
    view = group_reader.View(round_bytes, KEY.raw)
    (_, settings, layout), quorum = view.header["description"], view.header["group"]["quorum"]
    shapes = [shape for _, shape, *_ in layout["entries"]]
    reader = secure_reader.Reader(
        shapes, 0, settings["bits"], len(view.members), quorum, view.seed, view.parameters
    )
    view.lanes = [*reader.lanes, (1, 64)]
    np.testing.assert_allclose(reader.mean(view.sums(messages, answers)), stored_mean(case), atol=1e-5)


def test_a_group_and_a_state_folder_of_version_2_open(tmp_path):
    state = VERSION_2["state"]
    write_files(tmp_path, state["files"])
    group, identity = hg.Group.from_bytes(state["group"].encode()), hg.SecretKey(bytes([8]) * 64)
    own = {"identity": identity, "group": group, "to": KEY.public_key, "state": tmp_path}
    case = VERSION_2["rounds"]["secure, keepers, later round"]
    round_, messages, answers = stored_exchange(case)
    round_ = hg.Round.from_bytes(round_)
    sender = hg.Sender(round_.codec, **own)
    assert sender.resend(round_) == messages[0] and sender.unsent == pytest.approx(state["unsent"])
    assert hg.Keeper(**own).answer(bytes.fromhex(case["request"])) == answers[0]
    private = hg.Round.from_bytes(bytes.fromhex(VERSION_2["rounds"]["secure-dp"]["round"]))
    assert hg.Sender(private.codec, **own).has_answered(private)
    with pytest.raises(hg.BudgetExceeded, match="covers 1 rounds"):
        hg.Sender(private.codec, **own).check_budget(private)
