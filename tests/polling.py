"""Waiting on a condition, for tests of processes and editors."""

import time


def wait_until(condition, describe_state=None, timeout=60.0, poll_interval=0.01):
    """Return the first truthy result of `condition()`, or fail after `timeout` seconds.

    `describe_state()` gives the text that the failure adds, such as an editor's screen.
    """
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() >= deadline:
            state = f"\n{describe_state()}" if describe_state else ""
            raise TimeoutError(f"condition still returned {result!r} after {timeout=} s{state}")
        time.sleep(poll_interval)
    return result
