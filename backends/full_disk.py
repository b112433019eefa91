"""A full disk is the machine's trouble, whichever side meets it."""

import errno
import os

_FULL_DISK = tuple(os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT))


def tells_of_full_disk(text: str) -> bool:
    return any(words in text for words in _FULL_DISK)
