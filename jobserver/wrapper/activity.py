"""Tells whether the build is working, sleeping or blocked, for the rule on stalls."""

import os
from collections.abc import Collection

from jobserver.scheduler import Activity
from jobserver.system import processes, waits
from jobserver.toolchains.programs import LAUNCHERS


class ActivityProbe:
    """Looks at the build's processes in /proc."""

    def __init__(self, helpers: Collection[int]) -> None:
        self._helpers = helpers
        self._was_running = False
        self._switches: dict[str, bytes] = {}

    def look(self, holders: set[int], tasks: Collection[int], connected: set[int]) -> Activity:
        """`holders` are the processes that have slots. Those in `tasks` work in their own threads.

        A timer counts only in a childless process of a job. Any other may be a daemon's, or a
        parent's time limit for its child, and neither would end a stall.
        """
        in_jobs = set(holders)
        will_wake: set[bool | None] = set()  # the answers for the childless processes
        switches: dict[str, bytes] = {}
        ours = [pid for pid in processes.children_of(os.getpid()) if pid not in self._helpers]
        # Holders first, so that their descendants are known as theirs when we meet them.
        pids = [*ours, *holders]
        seen = set()
        while pids:
            if (pid := pids.pop()) in seen:
                continue
            seen.add(pid)
            threads = processes.threads_of(pid)
            if any(processes.state_of(thread) in (b"R", b"D") for thread in threads):
                # A process that polls is sometimes caught running too, but seldom twice in a row.
                was_running, self._was_running = self._was_running, True
                return Activity.WORKING if was_running else Activity.POLLING
            children = processes.children_of(pid)
            pids += children
            if pid in in_jobs or not holders:
                in_jobs.update(children)
                if pid in tasks or not children:
                    answer = _will_wake(pid, threads)
                    if answer is not False or pid not in connected:  # not just at the gate
                        will_wake.add(answer)
                    switches |= {t: processes.read(f"/proc/{t}/schedstat") for t in threads}
        has_moved, self._switches, self._was_running = switches != self._switches, switches, False
        if not has_moved and will_wake == {True}:
            return Activity.SLEEPING
        # A sleeper beside a blocked process may be a watchdog, so it only buys more patience.
        return Activity.POLLING if has_moved or will_wake - {False} else Activity.BLOCKED


def _will_wake(pid: int, threads: list[str]) -> bool | None:
    """None if the kernel will not say."""
    if processes.state_of(pid) in (b"T", b"Z", b""):
        return False
    timers = [waits.has_timer(thread) for thread in threads]
    if any(timers) or processes.program_of(pid) in LAUNCHERS:
        return True
    return None if None in timers else False
