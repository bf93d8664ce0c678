"""The `jobserver` command. Each subcommand is a module with a `main(arguments) -> int`."""

import contextlib
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator

from jobserver.errors import JobserverError
from jobserver.messages import say

SUBCOMMANDS = {
    "info": "show the CPU and memory limits, and which ones bind",
    "history": "list, export, import or clear what earlier compiles cost",
    "pools": "assign ninja pools to a manifest",
    "cmake-module": "print the path of the CMake module",
    "gpu": "run a command on one free GPU",
    "top": "watch a running build",
    "report": "describe a recorded build, or predict it on another machine",
}


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    name = "run"
    if arguments and arguments[0] in SUBCOMMANDS:
        name, *arguments = arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        module = importlib.import_module(f"jobserver.cli.{name.replace('-', '_')}")
        status: int = module.main(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except JobserverError as error:
        say(str(error))
        return error.exit_status
    except ModuleNotFoundError as error:
        say(f"this Python lacks the module {error.name}; install it, or use another Python")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Keep the interpreter's last flush from reporting the same closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """A large manifest or journal is a million objects, and all of them live to the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the next collection would walk them all
        gc.enable()
