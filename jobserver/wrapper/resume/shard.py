"""One machine's share of a build: narrows each ninja to that share, and then ends the command."""

import json
import os
import subprocess

from jobserver.ninja.options import NinjaOptions
from jobserver.ninja.request import SHARD_TARGET, ShardRequest
from jobserver.system import processes
from jobserver.system.subprocesses import module_command
from jobserver.toolchains.commands import is_probe

# jobserver_compiles/extensions.py sets it while setuptools builds an extension.
_IN_EXTENSION = "JOBSERVER_IN_EXTENSION"
_USE_NINJA = (
    "Have it use ninja, as with CMAKE_GENERATOR=Ninja, or build on one machine with --cache"
)


class Shard:
    """`number` is from 1. `scratch` is the run's private folder."""

    def __init__(self, number: int, count: int, scratch: str, history: str) -> None:
        self.name = f"{number}/{count}"
        self.is_done = False  # the command is to be ended, and has succeeded
        self.refusal = ""  # or it is to be ended, for this reason
        self._index, self._loads = number - 1, [0.0] * count
        self._scratch, self._history = scratch, history
        self._ninjas_begun = self._ninjas_done = 0
        self._has_failed_a_ninja = False  # so that its extension is not linked

    def narrowed(self, options: NinjaOptions, cwd: str) -> NinjaOptions | None:
        """For an outermost ninja. None if it is a configure test's, or compiles nothing."""
        folder = os.path.join(cwd, options.folder)
        if is_probe(f"{folder}/") or any(name.startswith("cmTC_") for name in options.targets):
            return None
        if not options.may_reorder:
            self.refuse("we do not know one of ninja's options. Remove it")
            return None
        derived = os.path.join(self._scratch, f"shard-{self._ninjas_begun}.ninja")
        request = ShardRequest(
            options.manifest, options.targets, derived, self._history, self._index, self._loads
        )
        # No compile runs yet, so the watcher can wait for this.
        answer = subprocess.run(
            module_command("jobserver.ninja.shard"),
            input=json.dumps(request),
            cwd=folder,
            capture_output=True,
            text=True,
        )
        if answer.returncode:
            self.refuse(f"{answer.stderr.strip().rstrip('.')}. Build on one machine with --cache")
        elif loads := json.loads(answer.stdout):
            self._loads = loads
            self._ninjas_begun += 1
            return options.for_target(derived, SHARD_TARGET)
        return None

    def note_ninja_done(self, pid: int) -> None:
        """It is then told to fail, since whatever follows it would miss the other objects."""
        self._ninjas_done += 1
        self._has_failed_a_ninja = True
        self.is_done = _IN_EXTENSION not in processes.environment_of(pid)

    def note_compile(self, pid: int, under_make: bool) -> None:
        """One that no ninja has started."""
        if under_make:
            self.refuse(f"make runs its compiles, and not ninja. {_USE_NINJA}")
        elif _IN_EXTENSION in processes.environment_of(pid):
            self.refuse(f"setuptools runs its compiles, and not ninja. {_USE_NINJA}")

    def answer(self, news: str) -> str:
        """To setuptools, after an extension has "failed" or the "last" is over."""
        was_ours, self._has_failed_a_ninja = self._has_failed_a_ninja, False
        if news == "last" and self._ninjas_done:
            self.is_done = True
            return "wait"
        return "go" if news == "failed" and was_ours else "leave"

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"--shard cannot split this build: {reason}."

    def note_command_succeeded(self) -> None:
        self.refuse(f"it ran no ninja that compiles. {_USE_NINJA}")
