"""How much main memory is free."""

import contextlib
from pathlib import Path

# The second engine holds the same weights, perhaps a drafter as large, and its working memory.
_ROOM_IN_MODELS = 2.5
_ROOM_BESIDES = 1 << 30


def has_room_for_twin(free: int | None, model_bytes: int) -> bool:
    return (free or 0) > _ROOM_IN_MODELS * model_bytes + _ROOM_BESIDES


def free_bytes() -> int | None:
    """Within a container's limit, if there is one. None where the system does not say."""
    try:
        lines = Path("/proc/meminfo").read_text().splitlines()
        free = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable:"))
    except (OSError, StopIteration):
        return None
    cgroup = Path("/sys/fs/cgroup")
    for limit, used in (
        ("memory.max", "memory.current"),
        ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
    ):
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int((cgroup / limit).read_text()) - int((cgroup / used).read_text()))
    return free
