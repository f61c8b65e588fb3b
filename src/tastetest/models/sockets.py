"""How many calls this process can have in flight before it runs out of open files."""

import sys
from contextlib import suppress

_WANTED, _KEPT_FREE = 65_536, 64
_FILES_PER_CALL = 6  # a socket to each of two models, the event loop of a sync task, and one to spare


def room_for_calls() -> int:
    """Raise the limit on open files as far as is allowed (macOS starts at 256), and say how many calls fit."""
    if sys.platform == "win32":
        return _WANTED
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED, 10_240):  # macOS refuses more than the second, whatever its hard limit
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(hard, wanted), hard))
            soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, ((_WANTED if soft < 0 else soft) - _KEPT_FREE) // _FILES_PER_CALL)
