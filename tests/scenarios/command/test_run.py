"""`weightpool run`, the entrypoint over it, and `weightpool install`."""

import json
import os
import shutil
import signal
import sys

import pytest
from harness import COMMAND, LIBRARY, MIB, PROGRAMS, ROOT

ENTRYPOINT = ROOT / "scripts/entrypoint.sh"
SHOW = [
    sys.executable,
    "-c",
    "import json,os,sys; print(json.dumps([sys.argv[1:], {**os.environ}]))",
]
SLEEPER = ["sh", "-c", "echo started >&2; exec sleep 100"]


def seen(host, *flags, arguments=(), **options):
    """The arguments and the environment that reach the command."""
    return json.loads(host.cli("run", *flags, *SHOW, *arguments, **options).stdout)


def refusal(host, *words, status=2, **options):
    process = host.cli("run", *words, check=False, **options)
    assert (process.returncode, process.stdout) == (status, "")
    return process.stderr


@pytest.fixture
def installed(host):
    folder = host.root / "new/tools"
    host.cli("install", folder)
    return folder


def compile_program(host, *compiler):
    source, program = host.root / "hello.c", host.root / "hello"
    source.write_text('#include <stdio.h>\nint main(void) { return puts("ran") < 0; }\n')
    host.run(*compiler, source, "-o", program, preload=False)
    return program


@pytest.mark.parametrize("wrapper", ["run", "entrypoint"])
def test_the_command_takes_over_the_pid_the_signals_and_the_status(host, installed, wrapper):
    front = [COMMAND, "run"] if wrapper == "run" else [shutil.copy(ENTRYPOINT, installed)]
    ended = host.run(*front, "sh", "-c", "echo $$; exit 7", check=False, preload=False)
    assert (ended.returncode, int(ended.stdout)) == (7, ended.pid)
    sleeper = host.spawn(*front, "--log", "warn", "--", *SLEEPER, preload=False)
    sleeper.wait_line("started")
    sleeper.signal(signal.SIGTERM)
    assert sleeper.wait() == -signal.SIGTERM
    assert not host.directory.exists()


def test_a_missing_and_an_unrunnable_command_end_as_in_a_shell(host):
    assert "no-such-server" in refusal(host, "no-such-server", status=127)
    (host.root / "plain").write_text("text")
    assert "Permission denied" in refusal(host, "./plain", status=126)
    assert "no command" in refusal(host, "--model", "chat")


@pytest.mark.parametrize(
    ("first_line", "cause"),
    [("#!/bin/sh\r", "Windows line ends"), ("#!/old/venv/python -u", "/old/venv/python")],
)
def test_a_script_that_exists_is_not_said_to_be_missing(host, first_line, cause):
    (host.root / "start").write_bytes(f"{first_line}\n".encode())
    (host.root / "start").chmod(0o755)
    assert cause in refusal(host, "./start", status=127)


def test_flags_become_variables_and_the_commands_own_stay_with_it(host):
    own = ["--model", "theirs", "--", "--help", "", "a b"]
    flags = ["--model=ours", "--strict", "--trace", "t.jsonl", "--dir", "here", "--linger", "1h"]
    arguments, variables = seen(host, *flags, arguments=own, linger="wrong, but overridden")
    assert arguments == own
    assert {name: value for name, value in variables.items() if "WEIGHTPOOL" in name} == {
        "WEIGHTPOOL_MODEL": "ours",
        "WEIGHTPOOL_STRICT": "1",
        "WEIGHTPOOL_TRACE": str(host.root / "t.jsonl"),
        "WEIGHTPOOL_DIR": str(host.root / "here"),
        "WEIGHTPOOL_LINGER": "1h",
    }


def test_the_default_directory_is_left_for_the_command_to_work_out(host):
    assert "WEIGHTPOOL_DIR" not in seen(host, dir=None)[1]


@pytest.mark.parametrize("words", [["--strict", "0"], ["--strict=0"]])
def test_strict_takes_a_value_too(host, words):
    assert seen(host, *words, "--")[1]["WEIGHTPOOL_STRICT"] == "0"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "{0}"),
        ("libm.so.6 libdl.so.2", "{0}:libm.so.6:libdl.so.2"),
        ("{0}", "{0}"),
        ("libm.so.6::{1}:{0}", "libm.so.6:{0}"),
    ],
)
def test_other_preloads_stay_and_ours_is_there_once(host, installed, before, after):
    preload = before.format(LIBRARY, installed / LIBRARY.name)
    assert seen(host, env={"LD_PRELOAD": preload})[1]["LD_PRELOAD"] == after.format(LIBRARY)


def test_settings_are_taken_as_people_type_them(host):
    typed = {"mode": ' "Auto"\r', "strict": "TRUE", "guard": "On ", "linger": "'90 s'"}
    typed |= {"memory_limit": "24 GiB\r", "failover": "", "env": {"WEIGHTPOOL_TIMEOUT": "5M"}}
    process = host.cli("run", PROGRAMS / "load", "linked", 32, 1, **typed)
    assert int(process.stdout) == 32 * MIB
    assert process.lines() == process.lines("^shared ")


def test_a_mistyped_setting_is_refused_by_name(host):
    assert "--lingr" in refusal(host, "--lingr", "5m", "true")
    assert "--mod" in refusal(host, "--mod", "read", "true")
    assert "needs a value" in refusal(host, "--model", "--", "true")
    assert "auto, read, write" in refusal(host, "--mode", "raed", "true")
    assert "WEIGHTPOOL_LINGER=5 moons" in refusal(host, "true", linger="5 moons")
    assert "WEIGHTPOOL_LINGR" in refusal(host, "true", lingr="5m")
    assert "\\x1b[2J" in refusal(host, "true", mode="\x1b[2J")


def test_the_variables_of_a_kubernetes_service_are_no_typing_error(host):
    host.cli("run", "true", service_host="10.0.0.1", port_9400_tcp_proto="tcp")


def test_under_a_bare_preload_a_bad_setting_warns_and_takes_its_default(host):
    process = host.run(PROGRAMS / "load", "linked", 32, 1, mode="raed", lingr="1")
    assert int(process.stdout) == 32 * MIB
    assert len(process.lines("WEIGHTPOOL_MODE=raed.*default|WEIGHTPOOL_LINGR")) == 2


@pytest.mark.parametrize("through_script", [False, True])
def test_a_musl_program_is_refused(host, through_script):
    program = compile_program(host, "musl-gcc")
    if through_script:
        script = host.root / "script"
        script.write_text(f"#! {program} -x\n")
        script.chmod(0o755)
        program = script
    path = f"{host.root}:{os.environ['PATH']}"
    assert "musl" in refusal(host, program.name, status=1, env={"PATH": path})


def test_a_static_program_runs_with_a_warning(host):
    process = host.cli("run", compile_program(host, "cc", "-static"))
    assert process.stdout == "ran\n" and "statically" in process.stderr


@pytest.mark.parametrize("size", [0, 40, 5000, None], ids=str)
def test_a_damaged_or_missing_library_is_refused(host, installed, size):
    library = installed / LIBRARY.name
    library.unlink() if size is None else os.truncate(library, size)
    process = host.run(installed / "weightpool", "run", "echo", "ran", check=False, preload=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert LIBRARY.name in process.stderr


def test_a_path_that_the_loader_would_split_is_refused(host):
    host.cli("install", "my tools")
    process = host.run("my tools/weightpool", "run", "true", check=False, preload=False)
    assert process.returncode == 1 and "space" in process.stderr
    process = host.run("my tools/weightpool", "doctor", check=False, preload=False)
    assert process.returncode == 1 and "space" in process.stdout


def test_an_installed_copy_works_through_a_link_and_can_be_replaced_while_it_runs(host, installed):
    link = host.root / "link"
    link.symlink_to(installed / "weightpool")
    server = host.spawn(link, "run", PROGRAMS / "load", "linked", 32, 1, "stay", preload=False)
    host.wait_pool(pool_bytes=32 * MIB)
    keeper = host.keeper()
    assert os.readlink(f"/proc/{keeper.pid}/exe") == str(installed / "weightpool")
    host.run(link, "install", installed, preload=False, prefix=["sh", "-c", 'umask 77; "$@"', "sh"])
    modes = {path.name: path.stat().st_mode & 0o777 for path in installed.iterdir()}
    assert modes == {"weightpool": 0o755, LIBRARY.name: 0o755}
    assert (installed / LIBRARY.name).read_bytes() == LIBRARY.read_bytes()
    host.cli("commit")
    assert server.alive and keeper.alive


def test_install_says_why_it_cannot(host):
    (host.root / "file").touch()
    process = host.cli("install", "file/tools", check=False)
    assert process.returncode == 1 and "Not a directory" in process.stderr
    assert host.cli("install", check=False).returncode == 2
