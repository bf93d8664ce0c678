"""A compile that distcc or sccache may have sent to another machine."""

from jobserver.scheduler import Job, State
from jobserver.toolchains.commands import Compile
from jobserver.wrapper.log import Log
from jobserver.wrapper.tree import Handler, Tree


class RemoteCompile(Handler):
    """One run of distcc or sccache, which holds no local slot while it waits for its result.

    Neither tells us where a compile runs. So whatever it starts here is a phase as usual, and the
    time after a phase, until the next or the end, counts as remote.
    """

    def __init__(self, tree: Tree, log: Log, slot_name: str, compiled: Compile, key: str) -> None:
        self.id = slot_name  # in the journal, its phases belong to its job
        self.path = compiled.source
        self.width = compiled.threads  # how many of the cluster's slots it can fill at once
        self.node = Job(source=key, cpus=0, eager=True)
        self._tree, self._log = tree, log
        self._event = ""  # the id of its `remote` event, while it has no local phase

    def begin_remote_time(self) -> None:
        if self.node.state is not State.ENDED and not self.node.children:
            self._event = self._tree.new_id()
            self._log.record("remote", id=self._event, job=self.id, source=self.node.source)

    def end_remote_time(self) -> None:
        if self._event:
            self._log.record("end", id=self._event, status=None)
            self._event = ""

    def end(self) -> None:
        self.end_remote_time()
        self._tree.detach(self.node)
