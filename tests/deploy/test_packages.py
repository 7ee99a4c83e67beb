"""Each way of installing gives a weightpool that runs the demo's program outside the checkout."""

import os
import platform
import re
import shutil

import pytest
from harness import BUILD, LIBRARY, MIB, ROOT

from .site import TOOLS, VERSION, make, release_file

OLD_GLIBC = TOOLS / f"sysroot/{platform.machine()}-conda-linux-gnu/sysroot"


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_the_tarball(host, demo, tarball):
    demo.assert_installed(tarball)


def test_the_debian_package(host, demo):
    root = host.root / "system"
    for folder in ("etc", "var/lib/dpkg"):
        (root / folder).mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", f"--log={host.root}/dpkg.log", "--force-depends"]
    dpkg += ["--force-script-chrootless", "--force-not-root"]
    host.run(*dpkg, "--install", release_file(".deb"), preload=False)
    assert "weightpool:" in (root / "etc/group").read_text()
    assert files_under(root / "usr") >= {"share/man/man1/weightpool.1.gz", "include/weightpool.h"}
    demo.assert_installed(root / "usr")
    host.run(*dpkg, "--remove", "weightpool", preload=False)
    assert not files_under(root / "usr")


@pytest.fixture
def clone(host):
    host.run("git", "clone", "--quiet", f"file://{ROOT}", "clone", preload=False)
    return host.root / "clone"


@pytest.mark.extra
@pytest.mark.timeout(900)
def test_a_build_from_a_git_url(host, demo, clone):
    prefix = host.root / "local"
    make(host, clone, f"-j{os.cpu_count()}", "setup", "install", f"PREFIX={prefix}", timeout=800)
    shutil.rmtree(clone)
    demo.assert_installed(prefix)


@pytest.mark.extra
@pytest.mark.timeout(900)
def test_a_fresh_clone_makes_a_release_with_the_version_of_one_line(host, clone):
    project = clone / "pyproject.toml"
    project.write_text(project.read_text().replace(f'"{VERSION}"', '"7.8.9"'))
    no_toolkit = {"CUDA_HOME": host.root}
    make(host, clone, f"-j{os.cpu_count()}", "dist", "deb", "wheel", env=no_toolkit, timeout=800)
    assert ["7.8.9" in path.name for path in (clone / "build/dist").iterdir()] == [True] * 3
    command = clone / "build/portable/bin/weightpool"
    assert host.run(command, "--version", preload=False).stdout == "weightpool 7.8.9\n"


def test_a_fresh_clone_names_the_command_that_is_missing(host, clone):
    process = make(host, clone, "wheel", env={"CC": "false"}, check=False)
    assert process.returncode and "run: apt-get install g++" in process.stdout

    if shutil.which("micromamba", path="/usr/bin:/bin"):
        pytest.skip("micromamba lies among the system's commands")
    for headers in ("cuda", "nvml"):  # which it would fetch
        (clone / "build").mkdir(exist_ok=True)
        (clone / "build" / headers).symlink_to(ROOT / "build" / headers)
    process = make(host, clone, "wheel", env={"PATH": "/usr/bin:/bin"}, check=False)
    assert process.returncode and "micromamba is not on PATH" in process.stderr


def test_the_version_is_written_once(host, tarball):
    places = ["Makefile", "pyproject.toml", "scripts", "docs/weightpool.1", "docs/deployment.md"]
    grep = ["git", "-C", ROOT, "grep", "--count", "--fixed-strings", VERSION, "--", *places]
    assert host.run(*grep, preload=False).stdout == "pyproject.toml:1\n"
    page = host.run("mandoc", "-Tascii", tarball / "share/man/man1/weightpool.1", preload=False)
    assert f"weightpool {VERSION}" in page.stdout
    package = host.run("dpkg-deb", "--field", release_file(".deb"), "Version", preload=False)
    assert package.stdout.strip() == VERSION


def test_uninstall_removes_what_install_staged(host):
    stage = host.root / "stage dir"
    where = [f"BUILD={os.path.relpath(BUILD, ROOT)}", f"DESTDIR={stage}", "PREFIX=/opt/wp"]
    make(host, ROOT, "--assume-old=all", "install", *where)
    prefix = stage / "opt/wp"
    assert (prefix / "lib" / LIBRARY.name).read_bytes() == LIBRARY.read_bytes()
    unit = (prefix / "lib/systemd/system/weightpool.service").read_text()
    assert "ExecStart=/opt/wp/bin/weightpool keep" in unit
    (prefix / "bin/neighbour").touch()
    make(host, ROOT, "uninstall", *where)
    assert files_under(stage) == {"opt/wp/bin/neighbour"}


@pytest.fixture
def old_system(host):
    """A prefix that runs a command where glibc 2.28 is the only library, and the test's files."""
    host.require_namespaces("--mount")
    mounts = ["--ro-bind", OLD_GLIBC / "lib64", "/lib64", "--symlink", "lib64", "/lib"]
    mounts += ["--bind", host.root, host.root, "--dev", "/dev", "--ro-bind", "/proc", "/proc"]
    return ["bwrap", "--die-with-parent", *mounts, "--chdir", host.root]


def build_for_old_glibc(host, output, *arguments):
    flags = [f"--sysroot={OLD_GLIBC}", f"-B{OLD_GLIBC}/usr/lib64", f"-L{OLD_GLIBC}/usr/lib64"]
    host.run("cc", *flags, *arguments, "-o", output, preload=False)
    return output


@pytest.fixture
def old_program(host):
    """Prints its glibc's version, and whether the library is loaded."""
    source = host.root / "old.c"
    source.write_text(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <gnu/libc-version.h>\n"
        '#include <stdio.h>\nint main(void) { printf("%s %d", gnu_get_libc_version(),'
        ' dlsym(RTLD_DEFAULT, "weightpool_commit") != 0); }\n'
    )
    return build_for_old_glibc(host, host.root / "old", source, "-ldl")


def test_the_tarball_runs_on_glibc_2_28(host, tarball, old_system, old_program):
    inside = [*old_system, tarball / "bin/weightpool"]
    assert host.run(*inside, "run", old_program, preload=False).stdout == "2.28 1"
    host.spawn(*inside, "keep", preload=False).wait_line("ready")
    assert "keeper: running" in host.run(*inside, "status", preload=False).stdout
    host.run(*inside, "install", "copy", preload=False)
    assert (
        host.run(*old_system, "copy/weightpool", "run", "./old", preload=False).stdout == "2.28 1"
    )


def test_servers_share_on_glibc_2_28(host, tarball, old_system):
    host.require_simulator("a driver that is built for that system")
    portable = BUILD / "portable"
    shutil.copy(portable / "sim/libcuda.so.1", host.root)
    server = [shutil.copy(portable / "tests/scenarios/load", host.root), "resolver", 64, 1, "stay"]
    command = [*old_system, tarball / "bin/weightpool", "run", *server]
    for count in range(2):
        host.spawn(*command, preload=False, env={"LD_LIBRARY_PATH": host.root})
        host.wait_pool(pool_bytes=64 * MIB, saved_bytes=count * 64 * MIB)


def test_a_library_that_needs_a_newer_glibc_is_refused(host, tarball, old_system, old_program):
    needs = re.findall(r"GLIBC_2\.(\d+)", host.run("objdump", "-T", LIBRARY, preload=False).stdout)
    if max(map(int, needs)) <= 28:
        pytest.skip("this machine's own build runs on glibc 2.28")
    shutil.copy(LIBRARY, tarball / "lib")
    command = [*old_system, tarball / "bin/weightpool", "run", old_program]
    process = host.run(*command, check=False, preload=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "glibc is too old" in process.stderr


def test_the_entrypoint_explains_an_image_with_musl(host, tarball):
    """Such an image lacks the command's loader, so the command cannot explain it itself."""
    command = tarball / "bin/weightpool"
    command.write_bytes(command.read_bytes().replace(b"/ld-linux-", b"/no-glibc-", 1))
    process = host.run(tarball / "bin/weightpool-entrypoint", "true", check=False, preload=False)
    assert process.returncode == 1 and "musl" in process.stderr
