"""Tells whether a step is running: a job that is neither a compile nor a link."""

from jobserver.scheduler import Role
from jobserver.system import processes
from jobserver.toolchains.drivers import is_compile
from jobserver.wrapper.proc import arguments_of
from jobserver.wrapper.sessions.jobs import JobSession
from jobserver.wrapper.sessions.make import MakeSession
from jobserver.wrapper.tree import Tree


class Steps:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._compiles: set[int] = set()  # the pids of those that make has started

    def any_under_way(self) -> bool:
        """A sub-build is a step only while it has no compile."""
        steps: set[str] = set()
        compiling: set[str] = set()  # the slots that build tools with compiles run in
        known, self._compiles = self._compiles, set()
        for member in self._tree.members.values():
            if isinstance(member, JobSession):
                if member.node.place.role is Role.COMPILE:
                    compiling.add(member.slot_name)
                elif member.node.place.role is Role.STEP and member.node.has_begun:
                    steps.add(member.id)
            elif member.spends_tokens and not isinstance(member, MakeSession):
                compiling.add(member.slot_name)
            elif member.spends_tokens:  # its jobs do not come to the gate
                for pid in processes.children_of(member.pid):
                    if pid in known or is_compile(command := _command_of(pid)):
                        self._compiles.add(pid)
                        compiling.add(member.slot_name)
                    elif command not in ("", _command_of(member.pid)):  # ended, or just forked
                        steps.add(f"{member.id}.{pid}")
        for name in compiling if steps else ():
            steps -= {name, *(member.slot_name for member in self._tree.above(name))}
        return bool(steps)


def _command_of(pid: int) -> str:
    words = arguments_of(pid)
    return words[2] if words[1:2] == ["-c"] and "sh" in words[0][-2:] else " ".join(words)
