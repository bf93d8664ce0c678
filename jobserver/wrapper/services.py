"""Puts together the parts of the wrapper that serve a build."""

import os
from typing import TYPE_CHECKING

from jobserver.scheduler import Scheduler
from jobserver.wrapper.blame import Blame
from jobserver.wrapper.capacity import Capacity
from jobserver.wrapper.clock import Clock
from jobserver.wrapper.daemons import Daemons
from jobserver.wrapper.disk import Disk
from jobserver.wrapper.doom import Doom
from jobserver.wrapper.guards import Guards
from jobserver.wrapper.history_lookup import HistoryLookup
from jobserver.wrapper.launch import Launch
from jobserver.wrapper.log import Log
from jobserver.wrapper.recorder import Journal
from jobserver.wrapper.serial_makes import SerialMakes
from jobserver.wrapper.tree import Tree
from jobserver.wrapper.ungated import Ungated
from jobserver.wrapper.usage import OomKills, Temporaries

if TYPE_CHECKING:
    from jobserver.wrapper.resume.shard import Shard


class Services:
    """What the sessions, the watcher and the event loop call on."""

    def __init__(self, launch: Launch, journal: Journal) -> None:
        self.launch, self.settings, self.server = launch, launch.settings, launch.server
        self.clock = clock = Clock(launch.began)
        self.log = log = Log(journal, clock, self.settings.verbosity)
        self.capacity = Capacity(launch)
        self.scheduler = scheduler = Scheduler(seed=int.from_bytes(os.urandom(4), "big"))
        self.tree = tree = Tree(scheduler, clock)
        tree.helpers.update([launch.janitor.pid, *launch.strangers])
        teach = scheduler.forecaster.learn_from_history
        self.lookup = HistoryLookup(launch.history, teach, log.explain)
        self.ungated = Ungated(launch, scheduler, tree, clock, log, self.lookup)
        self.daemons = Daemons(self.settings.programs, log)
        self.temporaries = Temporaries(tree.is_live)
        self.oom_kills = OomKills(launch.meter, launch.oom_kills_before)
        self.guards = Guards(launch.meter, scheduler)
        self.serial_makes = SerialMakes(log)
        self.doom = Doom(scheduler, tree)
        self.disk = Disk()
        self.blame = Blame()
        self.governed_cpu_seconds = 0.0  # of the phases that have passed the gate
        self.shard: Shard | None = None
        if self.settings.shard:
            from jobserver.wrapper.resume import shard

            self.shard = shard.Shard(*self.settings.shard, launch.folder, launch.history.path)
