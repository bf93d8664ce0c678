"""One wrapped command, from start to end."""

import contextlib
import gc

from jobserver.journal.files import Files
from jobserver.wrapper.launch import Launch
from jobserver.wrapper.settings import Settings


def run(settings: Settings) -> int:
    """Returns the command's wait status."""
    gc.disable()  # starting up makes no garbage
    with contextlib.ExitStack() as cleanup:
        # Whatever may refuse an option does so before the command starts.
        launch = Launch(settings, cleanup)
        journal_files = Files(settings.report)
        sharing = None
        if settings.pool:
            from jobserver.wrapper.sharing import Sharing

            sharing = Sharing(settings.pool, launch.settings.cpus.count)
            cleanup.callback(sharing.close)
        launch.start_command()

        # Most of our code loads while the command does. What reaches the gate sooner waits there.
        from jobserver.wrapper.supervisor import Supervisor

        supervisor = Supervisor(launch, journal_files, sharing, cleanup)
        gc.freeze()  # a collection that walked every module would stall the watcher
        gc.enable()
        return supervisor.until_done()
