import pytest


@pytest.fixture(autouse=True)
def reviews_are_quick(quick_reviews):
    pass
