import pytest

import hushgrad as hg

A, B, C = (hg.SecretKey(bytes([byte]) * 64).public_key for byte in (8, 16, 24))
TOP_BIT_SET = A.raw[:31] + bytes([A.raw[31] | 128])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([A],), "at least 2 members"),
        (([A, B, A],), "repeat the key"),
        (([A, hg.PublicKey(A.raw[:32] + B.raw[32:])],), "half of it"),
        (([A, hg.PublicKey(B.raw[:32] + A.raw[32:])],), "half of it"),
        (([A, hg.PublicKey(TOP_BIT_SET + B.raw[32:])],), "half of it"),
        (([A, B], [C, C]), "keepers repeat"),
        (([A, B, C], [C], 1), "from 2 to the 3"),
        (([A, B, C], [C], 4), "from 2 to the 3"),
        (([A, B, C], [C], 2.5), "whole number"),
        (([A, B, C], [], 2), "needs keepers"),
        (([A, hg.SecretKey.generate()],), "PublicKey"),
    ],
)
def test_an_unsafe_group_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        hg.Group(*arguments)


def test_order_keepers_and_quorum_make_another_group_and_names_do_not():
    groups = [([A, B, C],), ([B, A, C],), ([A, B], [C]), ([A, B, C], [C], 2), ([A, B, C], [C], 3)]
    assert len({hg.Group(*arguments) for arguments in groups}) == len(groups)
    assert hg.Group({"north": A, "south": B}) == hg.Group([A, B])


def test_a_group_comes_back_from_its_file(tmp_path):
    group = hg.Group({"north": A, "south\n": B}, keepers=[A, C])
    group.save(tmp_path / "group")
    read = hg.Group.load(tmp_path / "group")
    assert read == group and read.name(A, B, C) == f"'north', 'south\\n', {C.fingerprint}"
    A.save(tmp_path / "a.pub")
    with pytest.raises(hg.StateError, match=r"a\.pub: this is not a hushgrad group"):
        hg.Group.load(tmp_path / "a.pub")
