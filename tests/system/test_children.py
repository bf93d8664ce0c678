"""Whether a build tool has started a job that we have not heard from."""

import subprocess

from jobserver.system import processes
from tests.e2e.harness import wait_until


def test_a_new_child_is_not_taken_for_one_that_has_ended():
    script = "true & echo $!; wait; exec 3<&0; cat <&3 & echo $!; wait"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], **pipes) as tool:
        ended, new = int(tool.stdout.readline()), int(tool.stdout.readline())
        wait_until(lambda: processes.sleeps_with_only(tool.pid, {ended, new}), "asleep")
        assert not processes.sleeps_with_only(tool.pid, {ended})
