import time


def shorten(steps, fails, seconds):
    """Removes ever smaller runs of steps for as long as `fails` holds and there is time."""
    deadline = time.monotonic() + seconds
    # Whole processes and lanes first, since most failures need few of them.
    for owner in sorted({step[:2] for step in steps if step.lane is not None}):
        rest = [step for step in steps if step[:2] != owner]
        if time.monotonic() < deadline and fails(rest):
            steps = rest
    size = len(steps)
    while size > 1 and time.monotonic() < deadline:
        size = (size + 1) // 2
        for start in reversed(range(0, len(steps), size)):
            rest = steps[:start] + steps[start + size :]
            if time.monotonic() < deadline and fails(rest):
                steps = rest
    return steps
