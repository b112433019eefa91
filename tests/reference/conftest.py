"""torch is imported inside the fixtures, so that collecting these tests costs nothing."""

import copy
from functools import cache

import pytest

# Makes a tiny model's copy right about two times in three.
NOISE = 0.1


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    """Builds and loads a tiny model in this process."""
    import torch

    from specparity.backends.reference.model import Model
    from specparity.cases.tiny.random_model import write_tiny_model

    torch.set_num_threads(1)

    @cache
    def build(architecture):
        folder = tmp_path_factory.mktemp(architecture)
        write_tiny_model(folder, architecture)
        return Model(str(folder))

    return build


@pytest.fixture(scope="session")
def decoder_of(model_of):
    """Makes a decoder. With no method it is plain, and `draft` gets a noisy copy of the model."""
    import torch

    from specparity.backends.reference.decoder import Decoder
    from specparity.backends.reference.drafters import ModelDrafter, NgramDrafter
    from specparity.backends.reference.settings import Settings

    @cache
    def noisy_copy(model, noise):
        drafter, generator = copy.copy(model), torch.Generator().manual_seed(0)
        drafter.module = copy.deepcopy(model.module).requires_grad_(False)
        for weight in drafter.module.parameters():
            weight += noise * weight.std() * torch.randn(weight.shape, generator=generator)
        return drafter

    def make(method=None, k=4, architecture="llama", noise=NOISE, **settings):
        model = model_of(architecture)
        drafter = None
        if method == "ngram":
            drafter = NgramDrafter(k)
        elif method == "draft":
            drafter = ModelDrafter(noisy_copy(model, noise), model, k)
        return Decoder(model, drafter, Settings(**settings))

    return make
