from types import SimpleNamespace

import pytest

from specparity.backends import EngineInfo, Request
from specparity.runner.waves import wave_slices


@pytest.mark.parametrize(
    ("device", "lengths", "waves"),
    [
        ("cuda", [3000] * 4, [[3000] * 3, [3000]]),
        ("cpu", [1, 2, 3, 4], [[1, 2, 3], [4]]),
        ("cpu", [3000, 1000, 1000, 100, 3000], [[3000], [1000, 1000], [100], [3000]]),
        ("cpu", [], []),
    ],
)
def test_waves_are_cut_by_size_and_on_a_cpu_by_their_prompts(device, lengths, waves):
    jobs = [SimpleNamespace(request=Request(prompt_ids=(4,) * length, max_tokens=1)) for length in lengths]
    engine = EngineInfo(dtype="float32", device=device)
    assert [lengths[part] for part in wave_slices(jobs, 3, engine)] == waves
