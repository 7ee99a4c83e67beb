"""Turns the calls of a rehearsal into cases of the form name:N[+]:code, and runs them."""

import errno
import os
import zlib

import pytest
from harness import Result

ALLOCATORS = ("malloc", "calloc", "realloc", "strdup")
ERRORS = {
    "cuMemCreate": [Result.OUT_OF_MEMORY, Result.UNKNOWN],
    "cuMemSetAccess": [Result.OUT_OF_MEMORY],
    "mmap": [errno.ENOMEM],
    "open": [errno.EMFILE],
    "openat": [errno.EMFILE],
    "socket": [errno.EMFILE],
    "pthread_create": [errno.EAGAIN],
    "accept4": [errno.EMFILE, errno.ENOMEM],
    "epoll_wait": [errno.EINTR],
    "recvmsg": [errno.ENOMEM],
    "sendmsg": [errno.EIO, errno.ETOOMANYREFS],
    "poll": [errno.ENOMEM, errno.EINTR],
    "write": [errno.ENOSPC],
    **{name: [errno.ENOMEM] for name in ALLOCATORS},
}
# Only in a context that has faulted already does a wait keep failing, and signals do not stop
# a wait for ever.
NEVER_FOR_GOOD = ("cuStreamSynchronize", "epoll_wait")
MOST_FAILURES_SHOWN = 12
SHARDS = 4


def parse_counts(lines):
    """Of faults_print_counts()."""
    return {name: int(count) for name, count in map(str.split, lines)}


def calls_of_kind(calls, kind):
    """`kind` is "malloc" or "system"."""
    return {name: n for name, n in calls.items() if (name in ALLOCATORS) == (kind == "malloc")}


def cases_of(calls):
    return [
        f"{name}:{number}:{int(error)}"
        for name, count in sorted(calls.items())
        for number in [*range(1, count + 1), *["1+", f"{count // 2 + 1}+"][:count]]
        for error in ERRORS.get(name, [Result.UNKNOWN if name.startswith("cu") else errno.EIO])
        if name not in NEVER_FOR_GOOD or isinstance(number, int)
    ]


def run_shard(cases, shard, survive):
    # Counts vary a little from run to run, so a shard is chosen by the case, not by its position.
    cases = [case for case in cases if zlib.crc32(case.encode()) % SHARDS == shard]
    run_cases(cases, survive, runs_chosen=shard == 0)


def run_cases(cases, survive, runs_chosen=False):
    """`survive` takes a case, and returns what went wrong, if anything."""
    assert cases
    if chosen := os.environ.get("FAULT"):
        cases = [chosen] if runs_chosen else []
    failures = list(filter(None, map(survive, cases)))
    print(f"{len(cases)} faults")
    if failures:
        pytest.fail("\n".join(failures[:MOST_FAILURES_SHOWN]), pytrace=False)
