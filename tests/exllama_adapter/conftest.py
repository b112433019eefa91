import pytest

from specparity.backends import fingerprint


@pytest.fixture(scope="session")
def noisy_llama(store, tiny_llama):
    return store.noisy_copy(tiny_llama, fingerprint.digest(tiny_llama), 0.3)
