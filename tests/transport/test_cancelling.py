import pytest

from hushgrad.transport.cancelling import PIECE_BYTES, counter_writer, gcm_writer


@pytest.mark.parametrize("length", [1, 8, 16, 1000, PIECE_BYTES])
def test_parties_on_different_processors_make_the_same_streams(length):
    writers = [writer(bytes(range(32))) for writer in (gcm_writer, counter_writer)]
    for nonce in (bytes(12), bytes(range(12)), bytes(12)):
        streams = [bytearray(length + 16) for _ in writers]
        for write, stream in zip(writers, streams, strict=True):
            write(nonce, memoryview(bytes(length)), memoryview(stream))
        assert streams[0][:length] == streams[1][:length] != bytes(length)
