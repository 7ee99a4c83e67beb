"""The order of a run in parallel."""


def pytest_collection_modifyitems(config, items):
    """Each job starts with a contiguous share, so the tests are dealt out like cards.

    Then those that wait for a timer run beside those that compute, and no long file is left last.
    """
    jobs = getattr(config, "workerinput", {}).get("workercount", 1)
    items[:] = [item for job in range(jobs) for item in items[job::jobs]]
