"""The options of `jobserver COMMAND`, and the JOBSERVER_* variable behind each."""

import argparse
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NoReturn, TypeVar

from jobserver.cli import SUBCOMMANDS
from jobserver.errors import JobserverError
from jobserver.units import parse_duration, parse_switch

if TYPE_CHECKING:
    from jobserver.wrapper.settings import Settings

_Parsed = TypeVar("_Parsed")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise JobserverError(f"{message}. See `jobserver --help`.")


def parse_options(arguments: list[str]) -> argparse.Namespace:
    """An option that was not given is None, so that its variable can apply."""
    listing = "\n".join(f"  {name:<14}{purpose}" for name, purpose in SUBCOMMANDS.items())
    parser = _Parser(
        prog="jobserver",
        usage="jobserver [options] [--] COMMAND...\n       jobserver SUBCOMMAND [options]",
        description="Run a build inside its CPUs and memory.",
        epilog="Each option has a variable, which it overrides: JOBSERVER_TIME_LIMIT=4h,\n"
        "JOBSERVER_NO_GATE=1, JOBSERVER_PROGRAMS=a,b and so on.\n\n"
        f"subcommands (write `jobserver -- NAME` for a program of that name):\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("-j", "--cpus", metavar="N", help="jobs at once (default: MAX_JOBS, or the CPU limit)")
    add("--memory", metavar="SIZE", help="a cap such as 16G or 80%% (default: what is free)")
    add("--keep-j", action=switch, help="leave each -j in the build as an upper bound")
    add("--gate", action=switch, help="preload our library into the build (the default)")
    add("--history", metavar="PATH", help="the file that remembers what each compile cost")
    add("--pool", metavar="NAME", help="share the limits with other builds that give this name")
    add(
        "--program",
        metavar="NAME[=restart]",
        action="append",
        default=[],
        help="treat this program as a compiler; with =restart it may be killed and run again",
    )
    add("--cache", metavar="DIR", help="keep the objects there, so that a stopped build goes on")
    add("--shard", metavar="K/N", help="compile only the Kth of N shares, into the cache")
    add("--deadline", metavar="TIME", help="warn once if the build will take longer, such as 4h")
    add("--time-limit", metavar="TIME", help="stop the build after this long, and exit 124")
    add("--report", metavar="DIR", help="write the reports there when the build ends")
    add("-q", "--quiet", action=switch, help="print only warnings and errors")
    add("-v", "--verbose", action=switch, help="also say what is paused")
    add("--version", action="store_true", help="print the version")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.quiet and options.verbose:
        parser.error("argument -v/--verbose: not allowed with argument -q/--quiet")
    return options


def read_settings(
    options: argparse.Namespace, command: list[str], variables: Mapping[str, str]
) -> "Settings":
    """Take each setting from its option, or else from its variable."""
    from jobserver.system.limits.chosen import choose_cpus, choose_memory, given
    from jobserver.toolchains.programs import Programs
    from jobserver.wrapper.settings import Settings

    def value(name: str, option: str | None, parse: Callable[[str], _Parsed]) -> _Parsed | None:
        setting = given(name, option, variables)
        return setting.parse(parse) if setting else None

    def is_on(name: str, option: bool | None) -> bool:
        return bool(value(name, None, parse_switch)) if option is None else option

    if not options.quiet and is_on("verbose", options.verbose):
        verbosity = 1
    else:
        verbosity = -1 if is_on("quiet", options.quiet) else 0
    programs = variables.get("JOBSERVER_PROGRAMS", "").replace(",", " ").split()
    cache = value("cache", options.cache, os.path.abspath)
    shard = value("shard", options.shard, _parse_shard)
    use_gate = not is_on("no-gate", None) if options.gate is None else options.gate
    if shard and not cache:
        raise JobserverError("--shard needs --cache DIR, which is where its objects go.")
    history = value("history", options.history, str)
    # A shard never writes its history, so each computes the same split from it.
    in_cache = os.path.join(cache, "history.sqlite") if cache else ""
    if in_cache and not history and (not shard or os.path.exists(in_cache)):
        history = in_cache
    return Settings(
        command=command,
        cpus=choose_cpus(options.cpus, variables),
        memory=choose_memory(options.memory, variables),
        programs=Programs([*programs, *options.program], with_drivers=bool(cache)),
        keep_j=is_on("keep-j", options.keep_j),
        use_gate=use_gate,
        verbosity=verbosity,
        history=history,
        pool=value("pool", options.pool, _parse_pool_name),
        deadline=value("deadline", options.deadline, parse_duration),
        time_limit=value("time-limit", options.time_limit, parse_duration),
        report=value("report", options.report, str),
        cache=cache,
        shard=shard,
    )


def _parse_pool_name(text: str) -> str:
    name = text.strip()
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise JobserverError(f"cannot use {text!r}: give up to 64 letters, digits, . - or _")
    return name


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise JobserverError(f"cannot use {text!r}: give K/N with K from 1 to N, as in 3/8")
    return int(found[1]), int(found[2])
