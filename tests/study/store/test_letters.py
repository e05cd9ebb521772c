import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.study.store import store as store_module
from hushgrad.study.store.letters import Correspondence, Letter
from hushgrad.study.store.store import Store
from support.letters import DIGEST, Post

POST = Post("unused")
LETTER = Letter.new("request", b"cholesterol")
SEALED = POST.ends["north"].seal(LETTER)
BOX = POST.ends["north"].box


def test_a_letter_opens_at_the_other_end_and_shows_nothing_on_the_way():
    assert POST.end_of("north").open(SEALED) == LETTER
    assert POST.end_of("north").box == BOX != POST.ends["south"].box
    assert b"cholesterol" not in SEALED and b"request" not in SEALED


def test_every_altered_byte_and_every_cut_is_refused():
    end = POST.end_of("north")
    for at in range(len(SEALED)):
        for damaged in (SEALED[:at], SEALED[:at] + bytes([SEALED[at] ^ 1]) + SEALED[at + 1 :]):
            with pytest.raises(hg.MessageError):
                end.open(damaged)


@given(st.sampled_from([b"", b"HGT\x01", SEALED[:45]]), st.binary(max_size=300))
def test_foreign_bytes_are_refused(start, rest):
    with pytest.raises(hg.MessageError):
        POST.end_of("north").open(start + rest)


def test_a_letter_is_bound_to_its_study_its_two_ends_and_its_direction():
    stranger = Correspondence(
        DIGEST, hg.SecretKey.generate(), POST.keys["north"].public_key, coordinating=True
    )
    # A coordinator that is also a site has the same key at both ends.
    own = Correspondence(DIGEST, POST.key, POST.key.public_key, coordinating=True)
    for end, sealed in [
        (POST.end_of("north", "cd" * 32), SEALED),
        (POST.end_of("south"), SEALED),
        (POST.end_of("north"), stranger.seal(LETTER)),
        (own, own.seal(LETTER)),
    ]:
        with pytest.raises(hg.MessageError):
            end.open(sealed)


def test_a_link_in_the_store_is_neither_read_nor_written_through(tmp_path):
    (tmp_path / "secret").write_bytes(b"a key")
    (tmp_path / f"{BOX}.reply").symlink_to(tmp_path / "secret")
    store = Store(tmp_path)
    assert store.read(BOX, "reply") == b""
    store.write(BOX, "reply", b"a letter")
    assert (store.read(BOX, "reply"), (tmp_path / "secret").read_bytes()) == (b"a letter", b"a key")


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_bytes(bytes(101))])
def test_what_cannot_be_a_letter_is_not_read(make, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_LETTER_BYTES", 100)
    make(tmp_path / f"{BOX}.request")
    assert Store(tmp_path).read(BOX, "request") == b""


def test_a_box_cannot_name_another_folder(tmp_path):
    with pytest.raises(hg.ChannelError, match="not the name of a box"):
        Store(tmp_path / "store").write("../outside", "reply", b"")
