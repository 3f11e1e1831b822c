"""Locks that a forked child never finds held."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """A module's lock. A fork waits for it, so the child sees no half-done work either.

    Forks take the newest lock first, so code may nest them only in that order.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
