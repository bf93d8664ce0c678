"""A build tree whose jobs record their own overlap. tools/standin.c describes the scripts."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

JOBSERVER = [sys.executable, "-m", "jobserver"]
POOL_COMPLAINTS = ("jobserver unavailable", "forced in", "forced on", "not available", "Ignoring")


def through_python(*command):
    """As a setup.py would run it: with the inherited descriptors closed."""
    call = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    return [sys.executable, "-c", call, *command]


def wait_until(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def is_stopped(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


class Project:
    def __init__(self, root, standins):
        self.root = root
        self.bin = standins
        self.log = root / "standin.log"
        self.env = {"STANDIN_LOG": str(self.log)}
        self.expects_own_fault = False
        self._started = []

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return name

    def script(self, name, text):
        (self.root / self.write(name, f"#!/bin/sh\n{text}\n")).chmod(0o755)
        return str(self.root / name)

    def steps(self, lines, name="steps"):
        """NAME.ninja and NAME.make, which run each shell line as a job, in this order."""
        targets = [f"{name}{index}" for index in range(len(lines))]
        ninja = "rule run\n  command = $line\n"
        make = f"all: {' '.join(targets)}\n"
        for target, line in zip(targets, lines, strict=True):
            escaped = line.replace("$", "$$")
            ninja += f"build {target}: run\n  line = {escaped}\n"
            make += f"{target}:; +@{escaped}\n"
        self.write(f"{name}.ninja", ninja)
        self.write(f"{name}.make", make)

    def sources(self, count, script, pattern="f{}.cpp"):
        return [self.write(pattern.format(index), script) for index in range(count)]

    def command(self, tool):
        return f"{self.bin}/{tool} -c"

    def ninja_file(self, sources, tool="g++", extra="", name="build.ninja"):
        edges = "".join(f"build {source}.o: compile {source}\n" for source in sources)
        rule = f"rule compile\n  command = {self.command(tool)} $in -o $out\n"
        return self.write(name, f"{rule}rule run\n  command = $line\n{extra}{edges}")

    def makefile(self, sources, tool="g++", extra="", name="Makefile"):
        objects = " ".join(f"{source}.o" for source in sources)
        rule = f"{objects}: %.o: %\n\t@{self.command(tool)} $< -o $@\n"
        return self.write(name, f"all: {objects}\n{rule}{extra}")

    def start(self, *command, env=None, cgroup=None, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "start_new_session": True,
            "cwd": self.root,
        } | options
        process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            preexec_fn=cgroup.enter if cgroup else None,
            **options,
        )
        self._started.append(process)
        return process

    def finish(self, process, status=0, seconds=60):
        """Its output, once it has ended with `status`."""
        output = process.communicate(timeout=seconds)[0]
        assert self.expects_own_fault or "internal error" not in output, output
        assert status is None or process.returncode == status, f"{process.returncode}: {output}"
        return output

    def run(self, *command, status=0, **options):
        return self.finish(self.start(*command, **options), status)

    def wrap(self, *arguments, **options):
        output = self.run(*JOBSERVER, *arguments, **options)
        assert "Traceback" not in output, output
        assert not any(complaint in output for complaint in POOL_COMPLAINTS), output
        return output

    def events(self):
        """(sign, pid, source) for each start and end."""
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return [(sign, int(pid), source) for sign, pid, source in (x.split(" ", 2) for x in lines)]

    def starts(self):
        return [source for sign, _, source in self.events() if sign == "+"]

    def running(self):
        """The pids of the stand-ins that have started and not reached their end."""
        ended = {pid for sign, pid, _ in self.events() if sign == "-"}
        return [pid for sign, pid, _ in self.events() if sign == "+" and pid not in ended]

    def most_at_once(self, prefix="", since=0):
        """Among sources that start with `prefix`, from the event numbered `since` on."""
        now = most = 0
        for index, (sign, _, source) in enumerate(self.events()):
            if source.startswith(prefix):
                now += 1 if sign == "+" else -1
                most = max(most, now if index >= since else 0)
        return most

    def assert_built(self, sources):
        for source in sources:
            assert (self.root / f"{source}.o").read_text() == (self.root / source).read_text()

    def forget(self):
        """Remove the outputs and the log, as for a second build."""
        for path in (self.log, *self.root.rglob("*.o")):
            path.unlink(missing_ok=True)

    def journal(self, kind):
        """The events of that kind in the newest run's journal."""
        runs = Path(os.environ["XDG_STATE_HOME"]).rglob("*.jsonl")
        newest = max(runs, key=lambda path: path.stat().st_mtime_ns, default=None)
        # A running wrapper may be in the middle of its last line.
        events = map(json.loads, newest.read_text().split("\n")[:-1] if newest else [])
        return [event for event in events if event.get("event") == kind]

    def survivors(self):
        """The live processes that were started from this project's environment."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("STANDIN_LOG") == str(self.log):
                    found.append(process)
        return found

    def end_processes(self):
        for process in self.survivors():
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        for process in self._started:
            process.kill()
            process.wait()
            process.stdout.close()
