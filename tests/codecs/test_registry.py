import pytest

from hushgrad.codecs.registry import METHODS, codec_from
from hushgrad.codecs.secure.base import GroupCodec


@pytest.mark.parametrize("name", METHODS)
def test_the_list_says_of_each_method_what_its_codec_does(name):
    codec, method = codec_from(name, bits=1, epsilon=8, clip=1, rounds=3), METHODS[name]
    assert (codec.name, codec.private, isinstance(codec, GroupCodec)) == (
        name,
        method.private,
        method.grouped,
    )
    assert (codec.charge.epsilon == 8) if method.private else codec.charge is None
