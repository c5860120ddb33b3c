import pytest


@pytest.fixture(scope="session")
def matcher():
    from cbnc_jax import Matcher

    return Matcher()
