"""Sends each compile through ccache, at the gate, so that the build's commands stay the same."""

import contextlib
import glob
import hashlib
import os
import re
import shutil
import subprocess
from collections import Counter

from jobserver.costs.exchange import import_records
from jobserver.costs.history import History
from jobserver.errors import JobserverError
from jobserver.gate.protocol import Hello
from jobserver.messages import say
from jobserver.system import processes
from jobserver.toolchains.caching import DRIVERS, OTHER_CACHES, how_to_cache
from jobserver.toolchains.programs import compiler_named
from jobserver.toolchains.words import with_options_files
from jobserver.units import format_count
from jobserver.wrapper.resume.paths import StablePaths

_OLDEST_CCACHE = (4, 7)
_MOST_SIZE = "20G"
_INSTALL = "Install ccache 4.7 or newer, from your distribution or conda-forge."
_TORCHS_MANIFEST = b"ninja_required_version = 1.3\ncxx = "
_CHECK = os.path.join(os.path.dirname(__file__), "checked-hit.sh")
_SHARDED = "sharded"  # a file that tells the last job so
_CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"  # backup tools pass such a folder by
# A compile below one of these is a part of another, or runs elsewhere.
_OUTER_COMPILERS = ("nvcc", "lto-wrapper", "distcc", "icecc")
_OUTCOMES = {
    "direct_cache_hit": "hit",
    "preprocessed_cache_hit": "hit",
    "cache_miss": "miss",
    "recache": "miss",
}


class Cache:
    """`scratch` is the run's private folder."""

    def __init__(self, folder: str, scratch: str, is_shard: bool) -> None:
        self._folder, self._scratch = folder, scratch
        self._ccache = _find_ccache()
        try:
            os.makedirs(os.path.join(folder, "ccache"), exist_ok=True)
            with open(os.path.join(folder, _SHARDED if is_shard else "CACHEDIR.TAG"), "w") as file:
                file.write(_CACHE_TAG)
        except OSError as error:
            raise JobserverError(
                f"--cache: cannot use {folder}: {error.strerror}. Give a folder that you can write."
            ) from None
        self._is_sharded = os.path.exists(os.path.join(folder, _SHARDED))
        self._log = os.path.join(scratch, "cache.log")
        self._paths = StablePaths()
        self._unsafe = 0
        self._has_said_so = False  # that the build has a cache of its own

    def merge_shards(self, history: History) -> None:
        """What the shards have learned, for the next split."""
        for path in glob.glob(f"{glob.escape(self._folder)}/shard-*-of-*.jsonl"):
            try:
                with open(path, "rb") as file:
                    for record in import_records(file, path):
                        history.add(record)
                history.save(last=True)
                os.remove(path)
            except (JobserverError, OSError) as error:
                say(f"warning: going on without a shard's costs: {error}")

    def orders_for_builds_own(self, pid: int, hello: Hello) -> list[str | int]:
        """Have a ccache or sccache that nobody has set up become its compiler, if it is in our way.

        Meson and torch run any that they find, with settings that let nvcc's hits go stale and miss
        in pip's next folder. And shards need their objects in our folder.
        """
        name = os.path.basename(hello.argv[0])
        if not (name in OTHER_CACHES and compiler_named(DRIVERS, *hello.argv[1:2])):
            return []
        is_torchs = processes.read(f"{hello.cwd}/build.ninja").startswith(_TORCHS_MANIFEST)
        is_in_our_way = self._is_sharded or is_torchs or os.path.isdir(f"{hello.cwd}/meson-private")
        variables = processes.environment_of(pid)
        is_set_up = any(variable.startswith(f"{name.upper()}_") for variable in variables)
        return ["exec", *hello.argv[1:]] if is_in_our_way and not is_set_up else []

    def _is_outermost(self, pid: int) -> bool:
        """Whether this driver is the compile, and no other cache or compiler has started it."""
        above = set(map(processes.program_of, processes.ancestors(pid)))
        if (theirs := above.intersection(OTHER_CACHES)) and not self._has_said_so:
            self._has_said_so = True
            say(f"this build runs {min(theirs)} itself, and keeps its own cache for those files")
        return not theirs and above.isdisjoint(_OUTER_COMPILERS)

    def orders(self, pid: int, hello: Hello, source: str) -> list[str | int]:
        """Have the driver become ccache. Empty for a compile that cannot be cached safely."""
        environment = processes.environment_of(pid)
        has_been_sent = environment.get("CCACHE_STATSLOG") == self._log
        if has_been_sent or not self._is_outermost(pid):
            return []
        words, is_whole = with_options_files(hello.argv[1:], hello.cwd)
        arguments = self._paths.rewritten(hello.argv[1:], hello.cwd) if is_whole else []
        is_nvcc = os.path.basename(hello.exe) == "nvcc"
        spare_depfile = self._spare_depfile(pid)
        caching = how_to_cache(arguments, words, source, is_nvcc, environment, spare_depfile)
        if not (caching and is_whole):
            self._unsafe += 1
            return []
        hashed = hashlib.sha256(os.fsencode("\0".join(caching.also_hashed)))
        in_random = self._paths.is_random(hello.cwd)
        settings = {
            "DIR": os.path.join(self._folder, "ccache"),
            "CONFIGPATH": os.devnull,  # the user's own may allow stale hits
            "SLOPPINESS": "",
            "BASEDIR": "",
            "MAXSIZE": _MOST_SIZE,
            "STATSLOG": self._log,
            "COMPILERCHECK": "content",  # its time differs from one machine to the next
            "NAMESPACE": hashed.hexdigest(),
            "DEPEND" if caching.outputs else "NODIRECT": "1",
            "NOHASHDIR" if in_random else "HASHDIR": "1",
        }
        orders: list[str | int] = []
        for name, value in settings.items():
            orders += ["set", f"CCACHE_{name}", value]
        compiler = os.path.join(hello.cwd, hello.executed)
        check = ["/bin/sh", _CHECK, self._scratch, *caching.outputs] if caching.outputs else []
        return [*orders, "exec", *check, self._ccache, compiler, *caching.arguments]

    def close(self) -> None:
        self._paths.close()

    def closing_lines(self) -> tuple[str, str]:
        """The counts, and a warning if ccache has passed over any compile."""
        outcomes: Counter[str] = Counter()
        entries = os.fsdecode(processes.read(self._log, whole=True))
        for entry in re.split(r"^#.*\n", entries, flags=re.MULTILINE):
            if counters := entry.split():
                known = (_OUTCOMES[counter] for counter in counters if counter in _OUTCOMES)
                reasons = (name for name in counters if not name.endswith(("_miss", "_hit")))
                outcomes[next(known, None) or next(reasons, "unknown")] += 1
        hits, misses = outcomes.pop("hit", 0), outcomes.pop("miss", 0)
        counts = f"cache: {format_count(hits, 'hit')}, {misses} miss{'es' * (misses != 1)}"
        del outcomes["compile_failed"], outcomes["preprocessor_error"]
        if uncached := self._unsafe + outcomes.total():
            counts += f", {uncached} not cacheable"
        if not outcomes:
            return counts, ""
        why = ", ".join(reason.replace("_", " ") for reason in outcomes)
        files = format_count(outcomes.total(), "file")
        return counts, f"ccache could not cache {files} ({why}). A newer ccache may."

    def _spare_depfile(self, pid: int) -> str:
        for path in glob.glob(f"{glob.escape(self._scratch)}/*.d"):
            if not processes.exists(os.path.basename(path).removesuffix(".d")):
                with contextlib.suppress(OSError):
                    os.remove(path)
        return os.path.join(self._scratch, f"{pid}.d")


def _find_ccache() -> str:
    if not (path := shutil.which("ccache")):
        raise JobserverError(f"--cache needs ccache on PATH. {_INSTALL}")
    said = subprocess.run([path, "--version"], capture_output=True, stdin=subprocess.DEVNULL).stdout
    version = re.search(rb"version (\d+)\.(\d+)", said)
    if not version or (int(version[1]), int(version[2])) < _OLDEST_CCACHE:
        raise JobserverError(f"--cache: {path} is too old to cache this build safely. {_INSTALL}")
    return os.path.abspath(path)
