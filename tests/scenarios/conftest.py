"""The order of a run in parallel."""

import zlib


def place(item):
    """From 0 to 1, and the same in every job. No test that may take long is near the end."""
    is_long = item.get_closest_marker("slow") or item.get_closest_marker("timeout")
    return zlib.crc32(item.nodeid.encode()) / 2**32 * (0.8 if is_long else 1)


def pytest_collection_modifyitems(config, items):
    """Mixes the files, so that tests that wait for a timer run beside those that compute.

    Each job starts with a contiguous share, so the tests are then dealt out like cards.
    """
    jobs = getattr(config, "workerinput", {}).get("workercount", 1)
    if jobs > 1:
        mixed = sorted(items, key=place)
        items[:] = [item for job in range(jobs) for item in mixed[job::jobs]]
