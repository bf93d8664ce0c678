"""After a compile that cannot fit, keeps the rest of its build from running to the same end."""

from jobserver.scheduler import Phase, Scheduler, State
from jobserver.wrapper.tree import Member, Tree


class Doom:
    """Holds the phases of a build tool back until it is plain whether the tool has failed.

    It has not if the job goes on to compile in another way, as after `||`.
    """

    def __init__(self, scheduler: Scheduler, tree: Tree) -> None:
        self._scheduler, self._tree = scheduler, tree
        self._tool: Member | None = None
        self._job = ""  # the name of its slot

    @property
    def is_pending(self) -> bool:
        return self._tool is not None

    def note_given_up(self, job: str, tool: Member) -> None:
        self._tool, self._job = tool, job
        for member in self._waiting():
            if member.slot_name == job:  # its other architectures
                member.dismiss(interrupted=True)

    def note_success(self, job: str) -> None:
        if self._tool and job == self._job:
            self._release()

    def follow(self) -> None:
        """Call before each decision."""
        if not (tool := self._tool):
            return
        if tool.id not in self._tree.members:
            self._release()
            return
        has_failed = not self._tree.is_live(self._job)
        for member in self._waiting():
            # make cannot take a job back. A ninja that has failed has its own way to end them.
            if has_failed and member.slot_name.startswith(f"{tool.id}."):
                member.dismiss(interrupted=True)
            elif member.slot_name != self._job:
                self._scheduler.hold(member.node, unless_stalled=True)
        if has_failed and not (tool.spends_tokens or tool.has_failed):
            self._release()

    def _release(self) -> None:
        held = [member.node for member in self._waiting() if member.node.state is State.HELD]
        self._scheduler.release(held)
        self._tool = None

    def _waiting(self) -> list[Member]:
        members = self._tree.members.values()
        phases = (m for m in members if isinstance(m.node, Phase) and not m.node.has_begun)
        return [member for member in phases if self._tree.build_tool_of(member) is self._tool]
