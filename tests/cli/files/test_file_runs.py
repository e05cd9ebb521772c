"""A run by files: which residual a round carries on, and which weights it takes."""

import errno
import os
import resource
import threading
from pathlib import Path
from zipfile import ZipFile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import open_tensors, read_tensors, write_tensors
from hushgrad.model.weights.layout import Entry, Layout
from support.exchange import gaussian, mean_of
from support.file_rounds import facts, fails, model, succeeds

pytestmark = pytest.mark.usefixtures("office")

ADDRESS = "--round r --to server.pub"
MERGE = "merge r m --key server.key"
STEP = 0.01 * gaussian(20, 30, seed=7)


def play(start, end, *, sends="weights", writes="model", options=""):
    """One round in which training adds `STEP`. Returns what `round` said, and the change that arrived."""
    before = read_tensors(start)["w"]
    said = succeeds(f"round {start} --method ternary {options} -o r").out
    write_tensors("sent.npz", {"w": before + STEP if sends == "weights" else STEP})
    succeeds(f"pack sent.npz {ADDRESS} -o m" + f" --base {start}" * (sends == "weights"))
    if writes == "model":
        succeeds(f"{MERGE} --base {start} -o {end}")
    else:
        succeeds(f"{MERGE} -o mean.npz")
        write_tensors(end, {"w": before + read_tensors("mean.npz")["w"]})
    return said, read_tensors(end)["w"] - before


def ternary(update):
    return mean_of(hg.Ternary(), hg.SecretKey.generate(), [update])


def assert_close(actual, desired):
    np.testing.assert_allclose(actual, desired, atol=2e-6)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
@pytest.mark.parametrize("writes", ["model", "mean"])
@pytest.mark.parametrize("sends", ["weights", "update"])
def test_a_loop_keeps_its_error_feedback_and_a_restart_drops_it(sends, writes, suffix):
    write_tensors(f"0.{suffix}", {"w": gaussian(20, 30)})
    said, first = play(f"0.{suffix}", f"1.{suffix}", sends=sends, writes=writes)
    assert "starts the run" in said
    assert_close(first, ternary(STEP))
    said, second = play(f"1.{suffix}", f"2.{suffix}", sends=sends, writes=writes)
    assert ("continues the run" in said) == (writes == "model")
    assert_close(second, ternary(2 * STEP - first))
    said, again = play(f"0.{suffix}", f"1.{suffix}", sends=sends, writes=writes)
    assert "starts the run" in said
    assert_close(again, first)


def test_going_back_to_any_earlier_model_drops_the_residual():
    write_tensors("0.npz", {"w": gaussian(20, 30)})
    for start in (0, 0):
        assert_close(play(f"{start}.npz", "1.npz")[1], ternary(STEP))
    for start in (1, 2):
        play(f"{start}.npz", f"{start + 1}.npz")
    assert_close(play("1.npz", "2.npz", sends="update")[1], ternary(STEP))


def test_a_run_can_be_named_by_its_last_round_or_mean_or_be_ended():
    write_tensors("0.npz", {"w": gaussian(20, 30)})
    _, first = play("0.npz", "1.npz", writes="mean", options="--new-run")
    run = facts("r")["run"]
    for after in ("r", "mean.npz"):
        assert (
            f"continues the run {run}, as round 2"
            in succeeds(f"round 1.npz --method plain --after {after} -o r2").out
        )
    assert_close(play("1.npz", "2.npz", options="--after r")[1], ternary(2 * STEP - first))
    assert (facts("2.npz")["run"], facts("2.npz")["rounds_so_far"]) == (run, 2)
    assert_close(play("2.npz", "3.npz", options="--new-run")[1], ternary(STEP))
    fails("round 1.npz --method plain --after 0.npz -o r", "carries no run")
    fails("round 1.npz --method plain --after r --new-run -o r", "only one of")


@pytest.mark.parametrize("other", ["--to other.pub", "--to server.pub --identity other.key"])
def test_a_residual_goes_to_no_other_receiver_and_from_no_other_identity(other):
    succeeds("keygen -o other")
    succeeds("round base.safetensors --method ternary -o r")
    assert "% is still unsent" in succeeds(f"pack a.safetensors {ADDRESS} -o m").out
    fails(f"pack a.safetensors --round r {other} --resend -o again", "another receiver")
    fails(f"pack b.safetensors {ADDRESS} --resend -o again", "another update")
    assert not Path("again").exists()
    write_tensors("zeros.npz", {name: 0 * array for name, array in model(1).items()})
    succeeds("round base.safetensors --method ternary -o r")
    succeeds(f"pack zeros.npz --round r {other} -o m")
    succeeds(f"merge r m --key {other.split()[1].replace('pub', 'key')} -o mean.npz")
    assert not read_tensors("mean.npz")["w"].any()


def test_pack_reports_the_share_that_did_not_arrive():
    write_tensors("0.npz", {"w": gaussian(20, 30)})
    write_tensors("step.npz", {"w": STEP})
    succeeds("round 0.npz --method ternary -o r")
    share = np.sum((STEP - ternary(STEP)) ** 2) / np.sum(STEP**2)
    assert f" {share:.0%} is still unsent" in succeeds(f"pack step.npz {ADDRESS} -o m").out


def test_weights_are_not_taken_for_an_update():
    write_tensors("trained.npz", model(0) | {"w": model(0)["w"] + STEP})
    succeeds("round base.safetensors --method plain -o r")
    fails(f"pack trained.npz {ADDRESS} -o m", "with --base, or if it is a change, say so with --is-update")
    succeeds(f"pack trained.npz {ADDRESS} --is-update -o m")
    fails(f"{MERGE} --base base.safetensors -o new.npz", "would double it")
    assert not Path("new.npz").exists()
    succeeds(f"{MERGE} --base base.safetensors --is-update -o new.npz")
    assert_close(read_tensors("new.npz")["w"], 2 * model(0)["w"] + STEP)


def test_a_model_that_starts_at_zero_may_take_the_same_step_twice():
    write_tensors("0.npz", {"w": 0 * STEP})
    for start in range(2):
        succeeds(f"round {start}.npz --method plain -o r")
        write_tensors("trained.npz", {"w": (start + 1) * STEP})
        succeeds(f"pack trained.npz --base {start}.npz {ADDRESS} -o m")
        succeeds(f"{MERGE} --base {start}.npz -o {start + 1}.npz")
    assert_close(read_tensors("2.npz")["w"], 2 * STEP)


def test_another_rounds_model_is_refused_as_the_base():
    succeeds("round base.safetensors --method plain -o r")
    fails(f"pack a.safetensors --base b.safetensors {ADDRESS} -o m", "not the model that the round")
    succeeds(f"pack a.safetensors --base base.safetensors {ADDRESS} -o m")
    fails(f"{MERGE} --base b.safetensors -o new.npz", "not the model that the round")
    succeeds(f"{MERGE} --base base.safetensors -o base.safetensors")
    fails(f"{MERGE} --base base.safetensors -o base.safetensors", "already holds this round's mean")
    assert_close(read_tensors("base.safetensors")["w"], model(1)["w"])


def test_a_missing_file_stops_merge_before_any_rule_is_used():
    succeeds("round base.safetensors --method plain -o r")
    succeeds("pack a.safetensors --round r --rule-channel rules -o m")
    fails("merge r m sooth --rule-channel rules -o mean.npz", "no file sooth")
    fails("merge r m --rule-channel rules --base absent.npz -o mean.npz", "absent.npz")
    assert not Path("mean.npz").exists()
    succeeds("merge r m --rule-channel rules -o mean.npz")


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_the_bases_metadata_is_kept(suffix):
    metadata = {"format": "pt", "hushgrad": '{"é": 1}'}
    write_tensors("0.safetensors", {"w": gaussian(20, 30)}, metadata)
    play("0.safetensors", f"1.{suffix}")
    assert open_tensors(f"1.{suffix}")[1].items() >= metadata.items()


@pytest.mark.parametrize("pieces", ["", "--piece-values 250"])
def test_small_steps_on_a_bfloat16_model_add_up(pieces):
    start = np.full((20, 30), 0.05, ml_dtypes.bfloat16)
    write_tensors("model.safetensors", {"w": start})
    write_tensors("step.npz", {"w": np.full((20, 30), 2.0**-14, np.float32)})  # a quarter of the spacing
    for _ in range(8):
        succeeds(f"round model.safetensors --method plain {pieces} -o r")
        succeeds(f"pack step.npz {ADDRESS} -o m")
        succeeds(f"{MERGE} --base model.safetensors -o model.safetensors")
        fails(f"{MERGE} --base model.safetensors -o model.safetensors", "already holds")
    end = read_tensors("model.safetensors")["w"]
    np.testing.assert_array_equal(end, (start.astype(float) + 2.0**-11).astype(start.dtype), strict=True)
    assert facts("model.safetensors.remainder")["kind"] == "remainder"


def test_outputs_are_written_through_a_link_or_a_pipe():
    succeeds("round base.safetensors --method plain -o r")
    Path("link").symlink_to("m")
    succeeds(f"pack a.safetensors {ADDRESS} -o link")
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    succeeds(f"{MERGE} -o pipe")
    reader.join()
    assert Path("link").is_symlink() and Path("pipe").is_fifo()
    np.testing.assert_array_equal(load(received[0])["w"], model(1)["w"])


@pytest.mark.parametrize("shape", [(2**30,), (2**15, 2**15), (2**36,), (2**18, 2**18)])
@pytest.mark.parametrize("method", ["plain", "multilevel", "secure"])
def test_a_small_round_that_declares_a_huge_array_takes_no_memory(method, shape):
    succeeds("keygen -o other")
    succeeds("group server.pub other.pub -o g")
    codec = {"plain": hg.Plain(), "multilevel": hg.Multilevel(1), "secure": hg.Secure(1)}[method]
    group = hg.Group.load("g") if method == "secure" else None
    layout = Layout("mapping", (Entry("w", shape, "float32"),))
    Path("r").write_bytes(bytes(hg.Round.open(codec, like=layout, group=group)))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert facts("r")["values_sent"] == layout.size
    own = "--group g --identity other.key" if group else ""
    fails(f"pack a.safetensors {ADDRESS} {own} -o m", "does not fit the round")
    fails("merge r a.safetensors --key server.key -o mean.npz", "0 messages")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000  # in KiB


def test_running_out_of_memory_gets_one_line(monkeypatch):
    monkeypatch.setattr(hg.Round, "open", lambda *_, **__: np.empty(2**60, np.uint8))
    fails("round base.safetensors --method plain -o r", "not enough memory")


def test_a_small_npz_that_declares_a_huge_array_is_refused():
    with ZipFile("huge.npz", "w") as archive, archive.open("w.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        )
    fails("round huge.npz --method plain -o r", "too large for memory")


def test_drives_without_hard_links_or_listings_take_keys_and_messages(monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    real_open = os.open
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    monkeypatch.setattr(
        os, "open", lambda path, *rest: refuse() if Path(path).is_dir() else real_open(path, *rest)
    )
    succeeds("keygen -o other")
    succeeds("round base.safetensors --method plain -o r")
    succeeds("pack a.safetensors --round r --to other.pub -o m")
    succeeds("merge r m --key other.key -o mean.npz")


@pytest.mark.parametrize("url", ["sftp:/me:hunter2@host/rules", "unknown://me:hun/ter2@host/?token=hunter2"])
def test_a_mistyped_channel_shows_no_secret_and_makes_no_folder(url):
    succeeds("round base.safetensors --method plain -o r")
    said = fails(f"pack a.safetensors --round r --rule-channel {url} -o m", "channel").err
    assert "ter2" not in said and not list(Path().rglob("*ter2*"))


def test_a_prefix_on_every_name_is_named():
    write_tensors("wrapped.npz", {f"module.{name}": array for name, array in model(1).items()})
    succeeds("round base.safetensors --method plain -o r")
    fails(f"pack wrapped.npz --base base.safetensors {ADDRESS} -o m", "the prefix 'module.'")


def test_integers_that_were_trained_to_fractions_are_refused():
    write_tensors("0.npz", {"w": STEP, "bias": np.array([0, 0])})
    write_tensors("trained.npz", {"w": STEP, "bias": np.array([2.5, -2.5])})
    succeeds("round 0.npz --method plain -o r")
    fails(f"pack trained.npz --base 0.npz {ADDRESS} -o m", "'bias' starts as int64")
