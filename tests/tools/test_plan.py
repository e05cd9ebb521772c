import json
import re

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import write_tensors
from support.cli import run


def plan(*arguments):
    result = run("plan", *arguments, "--json")
    assert result.code == 0, result.err
    found = json.loads(result.out)
    return found | {row["method"]: row for row in found["methods"]} | {"advice": " ".join(found["advice"])}


def test_the_forecast_matches_real_messages_and_real_noise(key):
    found = plan(
        "--size", 20_000, "--clients", 50, "--cohort", 50, "--rounds", 4, "--epsilon", 32, "--bits", 1
    )
    update = np.random.default_rng(0).standard_normal(20_000, np.float32)
    update /= np.linalg.norm(update)
    for codec in [hg.Plain(), hg.Ternary(), hg.Multilevel(bits=1), hg.SqSGD(8, 1), hg.Private(8, 1)]:
        row, round_ = found[codec.name], hg.Round.open(codec, like=update)
        receiver = hg.Receiver(round_, key)
        for _ in range(50):
            receiver.add(message := hg.Sender(codec, to=key.public_key).send(update, round_))
        assert 0.8 * row["message_bytes"] < len(message) <= row["message_bytes"]
        assert row["upload_bytes"] == 200 * row["message_bytes"]
        # SqSGD's forecast scales the sampled coordinates up to stand for all of them.
        mean = receiver.mean() * (np.sqrt(20_000 / 256) if codec.name == "sqsgd" else 1)
        assert np.linalg.norm(mean - update) == pytest.approx(row["noise_per_round"], rel=0.15)
    assert (found["private"]["epsilon"], found["private"]["epsilon_per_report"]) == (32, 8)
    assert found["private"]["noise_per_run"] == pytest.approx(found["private"]["noise_per_round"] / 2)
    assert found["ternary"]["epsilon"] is None


def test_a_few_institutions_are_told_of_the_noise_and_of_the_secure_sum():
    result = run("plan", "--size", 1_000_000, "--clients", 5)
    text = " ".join(result.out.split())
    assert "will swamp the signal" in text and "For 5 sites, --method secure with --epsilon fits" in text


def test_many_devices_with_one_report_each_get_through():
    found = plan("--size", 7850, "--clients", 60_000, "--epsilon", 8)
    assert (found["private"]["epsilon_per_report"], found["rounds"], found["cohort"]) == (8, 100, 600)
    assert "should get through" in found["advice"] and "--method private fits" in found["advice"]


@pytest.mark.parametrize(
    ("option", "pattern"),
    [
        ("--cohort", r"--cohort (\d+)"),
        ("--clients", r"clients would help: about ([\d,]+),"),
        ("--size", r"train about ([\d,]+) values"),
        ("--epsilon", r"epsilon of about ([\d,.]+) would"),
    ],
)
def test_each_remedy_works(option, pattern):
    options = {"--size": 7850, "--clients": 60_000, "--cohort": 60_000, "--rounds": 100, "--epsilon": 8}
    before = plan(*(part for pair in options.items() for part in pair))
    options[option] = re.search(pattern, before["advice"])[1].replace(",", "")
    if option == "--clients":
        options["--cohort"] = options[option]
    after = plan(*(part for pair in options.items() for part in pair))
    assert before["private"]["noise_per_run"] > 1 and after["private"]["noise_per_run"] < 0.32


def test_delta_buys_a_larger_epsilon_for_each_report():
    found = plan("--size", 100, "--rounds", 100, "--epsilon", 4.775, "--delta", 1e-6)["private"]
    assert found["epsilon_per_report"] == pytest.approx(0.1, rel=1e-3) and found["epsilon"] <= 4.775


def test_a_model_file_counts_only_what_travels(tmp_path):
    weights = {
        "base": np.ones(900),
        "head": np.ones(40),
        "[b]n.running_var": np.ones(4),
        "steps": np.array(3),
    }
    write_tensors(path := tmp_path / "model.safetensors", weights)
    assert "GroupNorm" in plan(path)["private"]["refusal"] and "[b]n.running_var" in run("plan", path).out
    found = plan(path, "--frozen", "base", "--frozen", "*.running_var")
    assert (found["size"], found["private"]["message_bytes"]) == (40, 185)


def test_a_model_too_large_for_one_message_still_gets_a_forecast():
    found = plan("--size", 2_000_000_000)
    assert found["plain"]["message_bytes"] > 8e9 and found["private"]["message_bytes"] == 185


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--size"),
        (["missing.npz"], "missing.npz"),
        (["--size", 0], "size"),
        (["--size", 10**12], "size"),
        *(
            (["--size", 9, f"--{name}", 0], name)
            for name in ("clients", "rounds", "cohort", "epsilon", "bits")
        ),
        (["--size", 9, "--delta", 1], "delta"),
        (["--size", 9, "--epsilon", 1e-5, "--rounds", 100], "between 100 reports"),
    ],
)
def test_bad_options_are_named(arguments, cause):
    result = run("plan", *arguments)
    assert result.code == 1 and cause in result.err and result.err.count("\n") == 1


def test_the_forecast_of_a_secure_sum_matches_real_messages_and_real_noise(key):
    found = plan("--size", 40_000, "--clients", 3, "--people", 600, "--epsilon", 1, "--bits", 2, "--images")
    sites, update = [hg.SecretKey.generate() for _ in range(3)], np.zeros(40_000, np.float32)
    group = hg.Group([site.public_key for site in sites])
    for codec in [hg.Secure(bits=2), hg.SecureDP(epsilon=1, rounds=100, clip=1)]:
        round_, lengths = hg.Round.open(codec, like=update, group=group), []
        senders = [
            hg.Sender(codec, key.public_key, identity=s, group=group, state=hg.Memory()) for s in sites
        ]
        for _ in range(2):
            receiver = hg.Receiver(round_, key)
            for sender in senders:
                receiver.add(message := sender.send(update + 1e-6, round_))
            round_, lengths = receiver.next_round(update), [*lengths, len(message)]
        widest = lengths[0] if codec.private else lengths[1]
        assert 0.8 * found[codec.name]["message_bytes"] < widest <= found[codec.name]["message_bytes"]
    # The norm of 40,000 Gaussian values has a relative deviation of 0.0035.
    assert np.linalg.norm(receiver.total()) / 600 == pytest.approx(
        found["secure-dp"]["noise_per_round"], rel=0.02
    )
    assert found["secure-dp"]["delta"] == 1e-6 and "More people would help" in found["advice"]
