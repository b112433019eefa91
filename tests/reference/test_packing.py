import pytest

from specparity.backends.reference.packing import pack_weights

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_packed_layer_keeps_its_dtype_and_its_values(monkeypatch, dtype, native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 512).to(dtype).requires_grad_(False)
    layer.device, layer.dtype = torch.device("cpu"), dtype
    rows = torch.randn(2, 5, 256).to(dtype)
    exact = torch.nn.functional.linear(rows.double(), layer.weight.double(), layer.bias.double())

    pack_weights(layer)

    torch.testing.assert_close(layer(rows), exact.to(dtype))
