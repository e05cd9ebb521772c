import numpy as np
import pytest

from hushgrad.codecs.secure.lanes import Lane, pack_words, signed, unpack_words


@pytest.mark.parametrize("bits", [*range(1, 18), 31, 33, 63, 64])
def test_words_are_packed_lowest_bit_first_and_read_back(bits):
    for length in (0, 1, 7, 8, 9, 64, 1003):
        lane = Lane(length, bits)
        words = np.frombuffer(np.random.default_rng(length).bytes(length * lane.dtype.itemsize), lane.dtype)
        low = [word % 2**bits for word in words.tolist()]
        number = sum(word << bits * index for index, word in enumerate(low))
        packed = bytes(pack_words([words], [lane]))
        assert packed == number.to_bytes(-(-length * bits // 8), "little")
        [read] = signed(unpack_words(packed, [lane]), [lane])
        assert read.tolist() == [word - (word >> bits - 1 << bits) for word in low]
