import pytest

from hushgrad.codecs.registry import codec_named
from support.local_grid import CODECS, PRIVATE_CODECS, PUBLIC_CODECS, Nodes


def _codec_fixture(name, choices):
    @pytest.fixture(name=name, params=choices, ids=[method for method, _ in choices])
    def fixture(request):
        method, settings = request.param
        return codec_named(method, **settings)

    return fixture


any_codec = _codec_fixture("codec", CODECS)
public_codec = _codec_fixture("public_codec", PUBLIC_CODECS)
private_codec = _codec_fixture("private_codec", PRIVATE_CODECS)


@pytest.fixture
def nodes(tmp_path, key, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    return Nodes(tmp_path, key)
