"""Waits for conditions."""

import time

# Long enough for a busy machine. It is spent only by a test that fails.
PATIENCE_S = 90


def wait_for(what, look):
    """Returns the first true result of `look`. A refused or broken connection means "not yet"."""
    deadline = time.monotonic() + PATIENCE_S
    pause_s = 0.002
    while True:
        try:
            if seen := look():
                return seen
        except ConnectionError as error:
            seen = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_S} s for {what}; the last answer was {seen!r}")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.1)
