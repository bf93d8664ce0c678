"""`jobserver COMMAND`."""

import argparse
import importlib.util
import os
import sys
from typing import NoReturn

from jobserver.cli import SUBCOMMANDS
from jobserver.cli.options import parse_options, read_settings
from jobserver.errors import JobserverError
from jobserver.messages import say


def main(arguments: list[str]) -> int:
    options = parse_options(arguments)
    if options.version:
        from importlib.metadata import version

        print(f"jobserver {version('build-jobserver')}")
        return 0
    argv: list[str] = options.command[options.command[:1] == ["--"] :]
    if not argv or not argv[0]:
        raise JobserverError(
            "give a command to run, as in `jobserver ninja`. See `jobserver --help`."
        )
    if options.command[0] in SUBCOMMANDS:
        raise JobserverError(
            f"put the options after the subcommand: `jobserver {argv[0]} ...`. "
            f"To run a program of that name, write `-- {argv[0]}`."
        )
    if sys.platform != "linux":
        return _run_unprotected(argv, f"only Linux is supported, not {sys.platform}")
    for module in ("sqlite3", "ctypes"):  # a Python built from source may lack them
        if not importlib.util.find_spec(f"_{module}"):
            return _run_unprotected(argv, f"this Python was built without {module}")
    _run(options, argv)


def _run_unprotected(argv: list[str], reason: str) -> int:
    import subprocess

    say(f"{reason}, so the command runs with no limits")
    try:
        return subprocess.call(argv)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        raise JobserverError(f"{argv[0]}: cannot run it: {error.strerror}", status) from None


def _run(options: argparse.Namespace, argv: list[str]) -> NoReturn:
    from jobserver.wrapper import command, environment
    from jobserver.wrapper.run import run
    from jobserver.wrapper.server import is_listening

    if os.path.basename(argv[0]) == "distccd":
        argv = _as_worker(argv)
    if is_listening(os.environ.get("JOBSERVER_SOCKET", "")):
        # The variables that we inherit were meant for the outer jobserver, which has obeyed or
        # overruled them. Only the options are ours to check.
        settings = read_settings(options, argv, variables={})
        _say_joining(options)
        command.replace_with(settings.command, environment.inherited())
    command.end_as(run(read_settings(options, argv, os.environ)))


def _say_joining(options: argparse.Namespace) -> None:
    if options.verbose or (not options.quiet and (options.cpus or options.memory)):
        say("joining the outer jobserver, whose limits apply")
    if options.shard:
        raise JobserverError(
            "--shard cannot work inside another jobserver; give it to the outer one."
        )
    outer_only = {"--time-limit": options.time_limit, "--report": options.report}
    for name, value in (outer_only | {"--cache": options.cache}).items():
        if value:
            say(f"warning: {name} has no effect inside another jobserver; give it to the outer one")


def _as_worker(argv: list[str]) -> list[str]:
    """Keep distccd in the foreground. If it detached, we would exit and leave it unprotected."""
    if os.geteuid() == 0:
        say(
            "warning: distccd gives up root, so its compilers cannot reach the gate and can only "
            "be paused. Start both as its user, as in `sudo -u distccd jobserver distccd ...`."
        )
    return [*argv, "--no-detach"] if "--daemon" in argv and "--no-detach" not in argv else argv
