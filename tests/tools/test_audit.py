import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.codecs.secure import clipped_sum, noisy_words
from hushgrad.privacy import sampler
from hushgrad.tools.audit import audit_epsilon, lower_bound, planted_scores
from hushgrad.tools.inversion import drawn_digit, views
from hushgrad.transport.cancelling import CancellingMasks
from support.cli import run
from support.statistics import FALSE_ALARM, assert_mean

CONFIDENCE = 1 - FALSE_ALARM
CODECS = pytest.mark.parametrize("codec", [hg.Private(2, 5), hg.SqSGD(2, 5)], ids=lambda codec: codec.name)


def always_high(monkeypatch):
    monkeypatch.setattr(sampler.Sampler, "pattern", sampler.Sampler._high_pattern)


def test_the_bound_for_perfect_separation_is_the_closed_form():
    rate = 0.005 ** (1 / 200)
    assert lower_bound(np.ones(300), np.zeros(300), 0.99) == pytest.approx(math.log(rate / (1 - rate)))
    assert lower_bound(np.zeros(300), np.zeros(300), 0.99) == 0


def test_the_bound_keeps_its_confidence_although_it_searches_for_a_threshold():
    generator = np.random.default_rng(0)
    bounds = [lower_bound(*generator.laplace([[1], [0]], size=(2, 600)), 0.9) for _ in range(100)]
    assert np.mean(np.array(bounds) > 1) <= 0.1 and np.median(bounds) > 0.5


@CODECS
def test_the_audit_stays_below_the_claim_and_comes_near_it(codec):
    # It is 1.4 or more, with a deviation of 0.09.
    assert 0.7 < audit_epsilon(codec, 3000, CONFIDENCE) <= 2


@CODECS
def test_the_audit_catches_a_sampler_that_never_uses_the_low_set(codec, monkeypatch):
    always_high(monkeypatch)
    assert audit_epsilon(codec, 900, CONFIDENCE) > 2


def test_the_audit_catches_a_sampler_whose_low_set_is_five_times_too_rare(monkeypatch):
    def broken(sets):
        return sampler.Sampler(replace(sets, p=1 - (1 - sets.p) / 5))

    monkeypatch.setattr("hushgrad.codecs.local.private.sampler_for", broken)
    assert audit_epsilon(hg.Private(1, 1), 2400, CONFIDENCE) > 1


def no_clip(monkeypatch):
    monkeypatch.setattr(clipped_sum, "_factors", lambda squares, clip: np.full(len(squares), 1 / clip))


def halved_noise(monkeypatch):
    sound = noisy_words.rounded_gaussian
    monkeypatch.setattr(noisy_words, "rounded_gaussian", lambda centres, steps: sound(centres, steps / 2))


def skipped_sampling(monkeypatch):
    monkeypatch.setattr(clipped_sum, "poisson_sample", lambda size, _: np.arange(size))


@pytest.mark.parametrize(("sampling", "least"), [(1, 1), (0.01, 0)])
def test_planted_people_show_less_than_the_claim(sampling, least):
    codec = hg.SecureDP(epsilon=4, rounds=1, clip=5, sampling=sampling)
    assert least <= audit_epsilon(codec, 300, CONFIDENCE) <= 4


@pytest.mark.parametrize(
    ("fault", "sampling", "trials"),
    [(no_clip, 1, 20), (halved_noise, 1, 1500), (skipped_sampling, 0.01, 100)],
)
def test_planted_people_expose_a_faulty_sender(fault, sampling, trials, monkeypatch):
    """A wide delta leaves the claim little slack, so that few trials are needed."""
    fault(monkeypatch)
    codec = hg.SecureDP(epsilon=2, delta=1e-3, rounds=1, clip=5, sampling=sampling)
    assert audit_epsilon(codec, trials, CONFIDENCE) > 2


def test_a_planted_persons_score_adds_up_a_whole_run_of_rotated_rounds():
    codec = hg.SecureDP(epsilon=4, rounds=3, clip=1)
    present, absent = planted_scores(codec, 20, planted=300)
    assert_mean(np.column_stack([present, absent]), [3, 0])


def test_only_the_mask_hides_one_members_image(monkeypatch):
    secure, private = views(drawn_digit(), [hg.Secure(bits=8), hg.SecureDP(epsilon=4, rounds=2, clip=1)])
    assert max(abs(secure.receiver_likeness), abs(private.receiver_likeness)) < 0.3
    monkeypatch.setattr(CancellingMasks, "mask", lambda *_: None)
    assert views(drawn_digit(), [hg.Secure(bits=8)])[0].receiver_likeness > 0.9


def test_compression_alone_gives_the_image_away():
    plain, ternary, multilevel, loose, private = seen = views(
        drawn_digit(),
        [hg.Plain(), hg.Ternary(), hg.Multilevel(bits=0.1), hg.Private(400, 1), hg.Private(4, 1)],
    )
    assert plain.receiver_likeness == pytest.approx(1)
    assert min(ternary.receiver_likeness, multilevel.receiver_likeness) > 0.8
    assert loose.receiver_likeness > 0.5 and private.receiver_likeness < 0.3
    assert max(abs(view.eavesdropper_likeness) for view in seen) < 0.3


def test_the_command_prints_bounds_and_saves_the_picture(tmp_path):
    result = run("audit", "--trials", 60, "--out", tmp_path / "audit.png")
    assert result.code == 0 and (tmp_path / "audit.png").read_bytes().startswith(b"\x89PNG")
    assert result.out.count("within the claim") == 4 and "Compression alone is not privacy" in result.out


def test_the_command_reads_an_idx_folder_and_prints_json(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(
        np.array([0x803, 1, 2, 3], ">u4").tobytes() + b"abcdef"
    )
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(np.array([0x801, 1], ">u4").tobytes() + b"\0")
    found = json.loads(
        run("audit", tmp_path, "--method", "plain", "--method", "private", "--trials", 30, "--json").out
    )
    assert [(row["method"], row["epsilon"], row["confidence"]) for row in found["bounds"]] == [
        ("private", 4, 0.999)
    ]
    assert [row["epsilon"] for row in found["recovery"]] == [None, 400, 4]
    assert 64 * 6 * 4 < found["recovery"][0]["message_bytes"] < 2000


def test_the_command_fails_when_the_claim_is_broken(monkeypatch):
    always_high(monkeypatch)
    result = run("audit", "--method", "sqsgd", "--epsilon", 1, "--trials", 300)
    assert result.code == 1 and "ABOVE THE CLAIM" in result.out and "more than epsilon 1" in result.err


def test_the_command_tests_sampling_too(monkeypatch):
    skipped_sampling(monkeypatch)
    result = run("audit", "--method", "secure-dp", "--epsilon", 1, "--trials", 100, "--json")
    found = [(row["sampling"], row["lower_bound"] > 1) for row in json.loads(result.out)["bounds"]]
    assert found == [(1, False), (0.01, True)]
    assert result.code == 1 and "secure-dp spent more than epsilon 1" in result.err


@pytest.mark.parametrize(("option", "value"), [("trials", 0), ("confidence", 1), ("epsilon", "nan")])
def test_bad_options_are_named(option, value, tmp_path):
    result = run("audit", "--method", "private", f"--{option}", value, "--out", tmp_path / "audit.png")
    assert result.code == 1 and option in result.err and not any(tmp_path.iterdir())


def test_audit_and_plan_need_no_training_libraries():
    script = """
import sys
from hushgrad.cli import build_app
for command in (["audit", "--trials", "10"], ["plan", "--size", "100"]):
    build_app()(command, standalone_mode=False)
assert not sys.modules.keys() & {"torch", "sklearn", "matplotlib", "pandas", "polars"}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "lower bound" in done.stdout and "no privacy" in done.stdout
