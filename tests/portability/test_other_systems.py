"""macOS and Windows, simulated: Linux's Python, renamed and without what they lack."""

import json
import sys

import pytest

from jobserver.cli import SUBCOMMANDS
from tests.installing import run

LINUX_ONLY = """
os.sched_getaffinity os.pipe2 os.memfd_create os.pidfd_open os.waitid os.O_PATH os.O_TMPFILE
select.epoll socket.SO_PEERCRED socket.SO_PASSCRED socket.SCM_CREDENTIALS resource.prlimit
"""
POSIX_ONLY = """
os.fork os.register_at_fork os.geteuid os.getuid os.mkfifo os.pread os.posix_spawn os.posix_spawnp
os.sysconf os.getloadavg os.uname os.killpg os.O_NONBLOCK os.O_CLOEXEC os.O_NOFOLLOW os.WNOHANG
os.WIFSIGNALED os.WTERMSIG select.poll socket.AF_UNIX signal.SIGKILL signal.SIGSTOP signal.SIGCONT
signal.SIGHUP signal.SIGQUIT signal.SIGPIPE signal.SIGTSTP signal.SIGUSR1 signal.SIGUSR2
signal.SIGCHLD signal.SIGXFSZ signal.SIGWINCH fcntl resource termios pwd
"""
LACKS = {"darwin": LINUX_ONLY.split(), "win32": (LINUX_ONLY + POSIX_ONLY).split()}

# These libraries choose their own back end as they are imported, so they come first.
PRETEND = """
import argparse, asyncio, ctypes, multiprocessing, psutil, shutil, sqlite3, subprocess, sys, uuid
import concurrent.futures.process, importlib.metadata, resource, tempfile
system, lacks = sys.argv.pop(1), sys.argv.pop(1).split()
for module, _, name in (each.partition(".") for each in lacks):
    if name:
        vars(sys.modules[module]).pop(name, None)
    else:
        sys.modules[module] = None
sys.platform = system
"""
MAIN = "from jobserver.cli import main; sys.exit(main())"


@pytest.fixture(params=LACKS)
def python(request):
    def pretending(code, *arguments, status=0):
        lacks = " ".join(LACKS[request.param])
        command = [sys.executable, "-c", PRETEND + code, request.param, lacks, *arguments]
        return run(*command, status=status)

    return pretending


def test_importing(python):
    code = "from jobserver import *; print(cpu_count() > 0, available_memory() > 0)"
    assert python(code).stdout == "True True\n"


def test_the_command_runs_unprotected_and_says_so_in_one_line(python):
    done = python(MAIN, "sh", "-c", "echo built; exit 3", status=3)
    assert done.stdout == "built\n"
    [line] = done.stderr.splitlines()
    assert "only Linux is supported" in line


def test_a_missing_command(python):
    assert "Traceback" not in python(MAIN, "no-such-command", status=127).stderr


def test_info(python):
    assert json.loads(python(MAIN, "info", "--json").stdout)["cpus"] >= 1


def test_each_subcommand_starts_or_refuses_in_one_line(python):
    code = f"""
import contextlib
from jobserver.cli import main
for name in {list(SUBCOMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
"""
    done = python(code)
    assert done.stdout.count("usage: jobserver") + done.stderr.count("\n") == len(SUBCOMMANDS)


@pytest.mark.parametrize("module", ["sqlite3", "ctypes"])
def test_a_python_that_lacks_a_module_says_so_in_one_line(module):
    python = [sys.executable, "-c", f"import sys; sys.modules['_{module}'] = None; {MAIN}"]
    done = run(*python, "sh", "-c", "echo built; exit 3", status=3)
    [line] = done.stderr.splitlines()
    assert done.stdout == "built\n" and f"without {module}, so the command runs with no" in line
    if module == "sqlite3":
        [line] = run(*python, "history", status=1).stderr.splitlines()
        assert "lacks the module _sqlite3" in line
