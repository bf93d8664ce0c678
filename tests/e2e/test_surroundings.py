"""Other users, odd folders and low limits: it works, or degrades with one line."""

import shutil
import subprocess

import pytest

from tests.e2e.harness import JOBSERVER, Project, wait_until
from tests.toolchain import need, unavailable

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
AS_NOBODY = ["/usr/bin/python3", "-B", "-m", "jobserver"]


def build_with_a_restart(project, *command, pattern="f{}.cpp", **options):
    """Returns the warnings. Only the gate can restart the first file."""
    sources = project.sources(6, "meet 2 to 0 0.05", pattern)
    project.write(sources[0], "starve-once")
    project.ninja_file(sources)
    output = project.run(*command, "-q", "--cpus", 2, "ninja", **options)
    project.assert_built(sources)
    assert "Traceback" not in output and "LD_PRELOAD" not in output
    return [line for line in output.splitlines() if line.startswith("jobserver:")]


def test_a_user_with_no_home(public):
    warnings = build_with_a_restart(public, *AS_NOBODY, **NOBODY)
    assert warnings == []


def test_a_read_only_history_is_used_and_costs_one_line(public):
    public.ninja_file(public.sources(2, "to 9 0.1"))
    history = public.root / "kept/history.sqlite"
    public.run(*AS_NOBODY, "--history", history, "ninja")
    before = history.read_bytes()
    public.forget()
    (public.root / ".ninja_log").unlink()
    own = {"XDG_STATE_HOME": str(public.root / "state")}
    output = public.run(*AS_NOBODY, "-q", "--history", history, "ninja", env=own, **NOBODY)
    assert output.count("jobserver:") == output.count("cannot write the history") == 1
    assert history.read_bytes() == before
    assert '"remembered":true' in next(public.root.glob("state/**/*.jsonl")).read_text()


def test_a_setuid_program(public):
    shutil.copy(need("id"), public.root / "id")
    (public.root / "id").chmod(0o4755)
    plain = public.run("./id", "-u", **NOBODY)
    assert public.run(*AS_NOBODY, "-q", "./id", "-u", **NOBODY) == plain


def test_another_user_cannot_join(public):
    public.ninja_file(public.sources(1, "until go"))
    build = public.start(*AS_NOBODY, "ninja")
    wait_until(public.starts, "the build runs")
    (folder,) = (path.parent for path in public.root.glob(".jobserver-*/gate"))
    steal = f"import os; os.open('{folder}/tokens', os.O_RDWR)"
    assert "Permission denied" in public.run(AS_NOBODY[0], "-c", steal, status=1, **NOBODY)
    # The socket checks its peer too, in case something has opened the folder up.
    folder.chmod(0o777)
    (folder / "gate").chmod(0o777)
    ask = f"""
import contextlib, socket
peer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
peer.connect("{folder}/gate")
with contextlib.suppress(OSError):
    peer.send(b"task\\0\\0000\\0")
    print(peer.recv(9).decode(), end="")
"""
    assert public.run(AS_NOBODY[0], "-c", ask, **NOBODY) == ""
    assert public.run(AS_NOBODY[0], "-c", ask) == "go\0"
    public.write("go", "")
    public.finish(build)


@pytest.mark.parametrize("mode", ["noexec", "ro"])
def test_a_noexec_or_read_only_temp_and_cache(project, mode):
    if subprocess.run([need("unshare"), "-m", "true"], capture_output=True).returncode:
        unavailable("cannot make a mount namespace")
    folder = project.root / "mounted"
    folder.mkdir()
    mount = ["unshare", "-m", "sh", "-c", f'mount -t tmpfs -o {mode} x {folder} && exec "$@"', "sh"]
    places = {"TMPDIR": str(folder), "XDG_CACHE_HOME": str(folder)}
    assert len(build_with_a_restart(project, *mount, *JOBSERVER, env=places)) == (mode == "ro")


@pytest.mark.parametrize("name", ["long" * 50, "two words", "caf\udce9"], ids=ascii)
def test_odd_temp_and_cache_folders(project, name):
    (project.root / name).mkdir()
    names = ("TMPDIR", "XDG_CACHE_HOME", "XDG_STATE_HOME")
    places = dict.fromkeys(names, str(project.root / name))
    assert build_with_a_restart(project, *JOBSERVER, env=places) == []


def test_a_tree_with_spaces_and_bytes_that_are_not_utf_8(tmp_path, standins):
    project = Project(tmp_path / "two words \udce9", standins)
    assert build_with_a_restart(project, *JOBSERVER) == []
    assert "two words" in project.wrap("history") and "f1.cpp" in project.wrap("report")


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_few_descriptors(project, tool):
    sources = project.sources(300, "meet 48 to 0 0.02")
    project.ninja_file(sources)
    project.makefile(sources)
    project.run("sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *JOBSERVER, "--cpus", 48, tool, "-j2")
    project.assert_built(sources)
    assert project.most_at_once() == 48


def test_as_a_containers_first_process_it_reaps_orphans(project):
    container = [need("unshare"), "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        unavailable("cannot make a pid namespace")
    sources = project.sources(80, "")  # enough for ninja to start again on a derived manifest
    project.ninja_file(sources)
    script = "ninja; orphan=$(sleep 0 & echo $!); while kill -0 $orphan; do sleep 0.01; done"
    project.run(*container, *JOBSERVER, "--cpus", 2, "sh", "-c", script)
    project.assert_built(sources)
    assert project.journal("ninja")[-1]["derived"]
