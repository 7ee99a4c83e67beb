"""Our dlsym gives what libc's would, except that the driver's calls lead to our hooks."""

import shutil

import pytest

from .probes import DRIVER, OURS, PROBES

FOUND = "found, dlerror names nothing, errno kept"


@pytest.fixture
def probe(probe_each_build):
    return probe_each_build


def absent(name):
    return f"absent, dlerror names {name}, errno kept"


def test_next_and_default_are_relative_to_the_caller(probe):
    assert probe.same("lookups", "scopes") == {
        "next after the plugin": "none",
        "cu name after the plugin": "none",
        "default for the plugin": "libplugin.so",
        "default for the program": "none",
        "next after the program": "libc.so.6",
    }


def test_a_repeated_look_up_gives_the_same(probe):
    names = ["malloc", "dlsym", "cuInit", "cuMemAlloc_v2"]
    assert probe.same("lookups", "repeats", *names) == dict.fromkeys(names, "3")


@pytest.mark.parametrize("way", ["handle", "default", "next"])
@pytest.mark.parametrize("first", ["cuMemAlloc_v2", "cuGetProcAddress_v2"])
def test_dlerror_and_errno_tell_of_the_programs_look_up_alone(probe, way, first):
    """The first look-up binds the driver, and this one lacks many calls that we look for."""
    expected = dict.fromkeys(["cuMemAlloc_v2", "cuInit", "cuMemFree_v2"], FOUND)
    expected |= {name: absent(name) for name in ("cuGetProcAddress_v2", "cuNothing", "nothing")}
    names = sorted(expected, key=lambda name: name != first)
    assert probe.same("lookups", "errors", way, *names, sim={"driver_version": 11080}) == expected


def test_without_a_driver_its_calls_are_not_found(probe):
    names = ["cuMemAlloc_v2", "cuGetProcAddress", "cuInit"]
    seen = probe.same("lookups", "errors", "no-driver", *names)
    assert seen == {name: absent(name) for name in names}


def test_programs_of_old_and_new_glibc_reach_the_hook(probe):
    bare, ours = probe.both("lookups", "dlsym-versions")
    assert (bare, ours) == ({"old": DRIVER, "current": DRIVER}, {"old": OURS, "current": OURS})


def test_a_handle_and_a_run_path_keep_their_meaning_wherever_the_library_lies(probe):
    probe.library = shutil.copy(probe.library, probe.host.root / "renamed.so")
    assert probe.same("lookups", "handles") == {
        "forwarded": "9",
        "allocator in libc": "none",
        "allocator in the plugin": "none",
    }


@pytest.mark.parametrize("door", ["symbol", "handle", "resolver"])
def test_the_driver_looks_up_and_calls_its_own_functions_as_it_starts(probe, door):
    bare, ours = probe.both("lookups", "allocate", door, driver=PROBES / "odd")
    assert bare == {"init": "0", "result": "0", "ours": "0"}
    assert ours == bare | {"ours": "1"}


@pytest.mark.parametrize("door", ["symbol", "handle", "resolver"])
@pytest.mark.parametrize("place", ["before", "after"])
def test_each_of_two_interposers_gets_a_call_once(probe, door, place):
    layer = PROBES / "liblayer.so"
    order = [layer, probe.library] if place == "before" else [probe.library, layer]
    passed_on = probe.observe("lookups", "allocate", door, preload=order, mode="trace")
    assert (passed_on["result"], passed_on["layer"]) == ("0", "1")
    assert passed_on["found at start"] == (OURS if place == "before" else "none")
    # We serve a large allocation ourselves, so a layer below us does not see it.
    served = probe.observe("lookups", "allocate", door, preload=order)
    assert served == passed_on | {"ours": "1", "layer": "1" if place == "before" else "0"}


def test_a_plugin_is_caught_unless_it_asks_dlvsym_for_libcs_dlsym(probe):
    bare, ours = probe.both("lookups", "binding", "local")
    assert set(bare.values()) == {DRIVER}
    assert ours == dict.fromkeys(bare, OURS) | {"through dlvsym": DRIVER}


def test_a_deeply_bound_plugin_goes_around_us(probe):
    assert set(probe.same("lookups", "binding", "deep").values()) == {DRIVER}
