import pytest
from hypothesis import HealthCheck, settings

import hushgrad as hg

# Seeded, and with no deadline, since a first call may compile a kernel.
settings.register_profile(
    "hushgrad", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("hushgrad")


@pytest.fixture(scope="session")
def key():
    return hg.SecretKey.generate()
