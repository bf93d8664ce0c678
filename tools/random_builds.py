"""Seeded random make and ninja builds, whose result without the wrapper does not depend on timing.

Each step appends its name to the file `ran`, and writes NAME.out from what it read.
"""

import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

# With memory faults, any one large compile fits beside the wrapper and the large piped compile,
# which cannot be restarted. Three do not.
LIMIT_MIB = 200
_LARGE_MIB = (50, 70)
_PIPED_MIB = 45

# More than the wrapper lets ninja start ahead, so that it may reorder the manifest.
_WIDE_STEPS = 85
# Enough for the steps of a fifo to run at once, whatever else is blocked.
_ENOUGH_JOBS = "-j8"
_DEEPEST = 2
_FLAG_FILES = ("generated", "rewritten")
# With a generator, these fill the widest cap. So width alone never starts a further job.
_WAITING_COMPILES = 5
_AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def impossible_kinds() -> set[str]:
    """Those that this machine or user cannot build. Such steps are left out."""
    kinds = {name for name in ("valgrind", "fakeroot") if not shutil.which(name)}
    return kinds if shutil.which("setpriv") and not os.geteuid() else kinds | {"another user"}


@dataclass
class Step:
    name: str
    command: str  # writes $out, and may use the variables in _FLAG_FILES
    needs: list[str]
    depfile: bool = False  # declared, and never written


@dataclass
class Graph:
    """One makefile or ninja manifest."""

    tool: str
    folder: str
    depth: int
    has_make_flags: bool = False  # a parallel make is at it or above it
    steps: list[Step] = field(default_factory=list)
    barrier: list[str] = field(default_factory=list)  # every further step needs these
    regenerates: bool = False

    def add(self, command: str, needs: list[str], depfile: bool = False) -> str:
        name = f"s{len(self.steps)}"
        self.steps.append(Step(name, command, sorted({*needs, *self.barrier}), depfile))
        return name

    def _recipe(self, name: str, command: str) -> str:
        logged = f"echo {self.folder}/{name} >> {'../' * self.depth}ran && {command}"
        return logged.replace("$out", f"{name}.out")

    def _full_recipe(self, step: Step) -> str:
        # cksum fails if a step starts before one that it needs has ended.
        read = " ".join(f"{need}.out" for need in step.needs)
        command = f"cksum {read} > $out.inputs && {step.command}" if read else step.command
        return self._recipe(step.name, f"{command} && echo ${{generated}} ${{rewritten}} >> $out")

    def makefile(self) -> str:
        text = f"all: {' '.join(f'{step.name}.out' for step in self.steps)}\n"
        text += f"clean:\n\t@{self._recipe('clean', 'sleep 0.1 && rm -f *.out')}\n"
        text += ".PHONY: all clean\n-include generated.flags rewritten.flags\n"
        if self.regenerates:
            command = "echo generated = new > $@"
            text += f"generated.flags: settings\n\t@{self._recipe('regenerate', command)}\n"
        for step in self.steps:
            text += f"{step.name}.out: {' '.join(f'{need}.out' for need in step.needs)}\n"
            text += f"\t@{self._full_recipe(step)}\n"
            text += f"-include {step.name}.d\n" * step.depfile
        return text

    def manifest(self) -> str:
        text = "include generated.flags\ninclude rewritten.flags\nrule run\n  command = $line\n"
        if self.regenerates:
            command = "echo generated = new > generated.flags && touch build.ninja"
            text += "build build.ninja: run settings\n  generator = 1\n"
            text += f"  line = {self._recipe('regenerate', command)}\n"
        for step in self.steps:
            text += f"build {step.name}.out: run {' '.join(f'{n}.out' for n in step.needs)}\n"
            text += f"  line = {self._full_recipe(step)}\n"
            text += f"  depfile = {step.name}.d\n" * step.depfile
        return text


class RandomBuild:
    """The files and command for a seed. `kinds` names what it has in it."""

    def __init__(self, seed: int, toolchain: Path, memory_faults: bool = False) -> None:
        self._rng = rng = random.Random(seed)
        self.toolchain = toolchain
        self._memory_faults = memory_faults
        self._files: dict[str, str] = {}
        self._fifos: list[str] = []
        self._starved: list[str] = []
        self.kind_of: dict[str, str] = {}  # for the outputs that show one kind of harm
        self.history: dict[str, str] = {}  # sources to compile under the wrapper beforehand

        tool = rng.choice(["make", "ninja"])
        self._jobs = rng.choice(["", "-j1", "-j3", *[_ENOUGH_JOBS] * 3])
        self._keeps_going = rng.random() < 0.25
        self.kinds = {tool}
        self.command = [tool, *self._jobs.split(), *self._keep_going_option(tool)]
        if tool == "make" and self._jobs in ("", "-j1") and rng.random() < 0.5:
            self.kinds.add("several goals")
            self.command += ["clean", "all"]
        self.wrapper_options = [f"--cpus={rng.randint(1, 4) + memory_faults}"]
        self.wrapper_options += ["--keep-j"] * (rng.random() < 0.15)
        self._fill(Graph(tool, ".", 0, tool == "make" and self._jobs not in ("", "-j1")))

    def write(self, root: Path, faults: bool) -> None:
        """Without `faults`, no compiler is refused an allocation."""
        spent = {} if faults else {f"{source}.tried": "" for source in self._starved}
        for name, text in (self._files | spent).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            # A file that is made from `settings` must be out of date, however coarse the clock.
            time = 2e8 if name.endswith("settings") else 1e8
            os.utime(root / name, (time, time))
        for name in self._fifos:
            (root / name).parent.mkdir(exist_ok=True)
            os.mkfifo(root / name)

    def _keep_going_option(self, tool: str) -> list[str]:
        return ["-k" if tool == "make" else "-k0"] * self._keeps_going

    def _fill(self, graph: Graph) -> None:
        rng, is_top = self._rng, graph.depth == 0
        is_wide = is_top and graph.tool == "ninja" and rng.random() < 0.25
        self._add_generators(graph, chance=0.6 if is_wide else 0.25)
        if is_top and self._memory_faults:
            self.kinds.add("large compiles")
            self._add_piped(graph, f"to {_PIPED_MIB} 0.5")
            for _ in range(rng.randint(3, 4)):
                graph.add(self._large_compile(graph), [])
        choices = [self._add_plain, self._add_compile, self._add_piped, self._add_locked]
        if graph.depth < _DEEPEST:
            choices.append(self._add_sub_build)
        if is_top:
            choices.append(self._add_locked_sub_builds)
        for _ in range(rng.randint(2, 4) if is_top else 2):
            rng.choice(choices)(graph)
        if graph.tool == "make" and not graph.has_make_flags and rng.random() < 0.5:
            self._add_steps_in_turn(graph)
        if is_top and rng.random() < 0.25:
            self._add_undeclared_generator(graph)
        if rng.random() < (0.45 if is_top else 0.05):
            self._add_wrapped_program(graph)
        if is_top and self._jobs == _ENOUGH_JOBS and rng.random() < 0.4:
            self._add_fifo_peers(graph)
        if is_wide:
            self._add_wide(graph)
        if (self._keeps_going and rng.random() < 0.5) or (is_top and rng.random() < 0.15):
            self._add_failure(graph)
        self._save(graph)

    def _save(self, graph: Graph) -> None:
        files = {f"{name}.flags": f"{name} = old\n" for name in _FLAG_FILES} | {"settings": ""}
        is_make = graph.tool == "make"
        files |= {"Makefile": graph.makefile()} if is_make else {"build.ninja": graph.manifest()}
        self._files |= {f"{graph.folder}/{name}": text for name, text in files.items()}

    def _some_steps(self, graph: Graph) -> list[str]:
        return [step.name for step in graph.steps if self._rng.random() < 0.15][:3]

    def _nap(self) -> str:
        return f"sleep {self._rng.uniform(0, 0.08):.2f}"

    def _source(self, graph: Graph, script: str) -> str:
        """A script for the stand-in compiler, which copies it to its output."""
        name = f"f{len(self._files)}.cpp"
        self._files[f"{graph.folder}/{name}"] = f"{script} {name}\n"
        return name

    def _compile(self, graph: Graph, script: str = "to 2 0.03") -> str:
        starves = self._memory_faults and self._rng.random() < 0.15
        source = self._source(graph, script + " starve-once" * starves)
        if starves:
            self.kinds.add("refused allocation")
            self._starved.append(f"{graph.folder}/{source}")
        driver = self._rng.choice(["g++", "g++ -pipe", "nvcc"])
        return f"{self.toolchain}/{driver} -c {source} -o $out"

    def _large_compile(self, graph: Graph) -> str:
        mib, seconds = self._rng.randint(*_LARGE_MIB), self._rng.choice([0.05, 0.2, 0.4])
        return self._compile(graph, f"to {mib} {seconds} to {mib} 0.2")

    def _add_generators(self, graph: Graph, chance: float) -> None:
        """Steps that come before the compiles, when the wrapper may start ninja again."""
        rng = self._rng
        if rng.random() < chance:
            self.kinds.add(f"generated {'makefile' if graph.tool == 'make' else 'manifest'}")
            graph.regenerates = True
        if rng.random() < chance:
            self.kinds.add("missing depfile")
            graph.barrier = [graph.add("echo header > $out", [], depfile=True)]
        if rng.random() < chance:
            # The tool has already read the file, so the change is for the next build.
            self.kinds.add("rewritten include")
            graph.barrier = [graph.add("echo rewritten = new > rewritten.flags && : > $out", [])]

    def _add_plain(self, graph: Graph) -> None:
        graph.add(f"{self._nap()} && echo plain > $out", self._some_steps(graph))

    def _add_compile(self, graph: Graph) -> None:
        self.kinds.add("compile")
        graph.add(self._compile(graph), self._some_steps(graph))

    def _add_piped(self, graph: Graph, script: str = "to 1 0.03") -> None:
        self.kinds.add("piped input")
        source = self._source(graph, script)
        # The stand-in reads the last file that is named, so the pipe can pose as a header.
        readers = [
            "g++ -c -",
            f"cc1plus {source} -include /dev/stdin",
            f"cc1plus {source} -include /dev/fd/5 5<&0 < /dev/null",
        ]
        command = f"cat {source} | {self.toolchain}/{self._rng.choice(readers)} -o $out"
        graph.add(command, self._some_steps(graph))

    def _add_locked(self, graph: Graph) -> None:
        self.kinds.add("lock")
        for _ in range(self._rng.randint(2, 3)):
            work = self._rng.choice([self._compile(graph), f"{self._nap()} && : > $out"])
            graph.add(f"flock lock {work}", self._some_steps(graph))

    def _sub_build(self, graph: Graph) -> str:
        tool, name = self._rng.choice(["make", "ninja"]), f"sub{len(graph.steps)}"
        self.kinds.add(f"{tool} under {graph.tool}")
        jobs = self._rng.choice([[], ["-j3"]])
        has_make_flags = graph.has_make_flags or (tool == "make" and bool(jobs))
        self._fill(Graph(tool, f"{graph.folder}/{name}", graph.depth + 1, has_make_flags))
        program = "$(MAKE)" if tool == graph.tool == "make" else tool
        options = [*jobs, *self._keep_going_option(tool)]
        return " ".join([program, *options, "-C", name, "&& : > $out"])

    def _add_sub_build(self, graph: Graph) -> None:
        graph.add(self._sub_build(graph), self._some_steps(graph))

    def _add_locked_sub_builds(self, graph: Graph) -> None:
        self.kinds.add("lock around sub-builds")
        for _ in range(self._rng.randint(2, 3)):
            graph.add(f"flock lock {self._sub_build(graph)}", [])

    def _add_steps_in_turn(self, graph: Graph) -> None:
        """Only the order of a serial makefile says that the second needs the first."""
        first = graph.add("sleep 0.2 && echo first > $out", [])
        self._mark(graph, graph.add(f"cat {first}.out > $out", []), "serial order")

    def _add_undeclared_generator(self, graph: Graph) -> None:
        """A sub-build at -j2, whose last and longest compile reads what its first step writes.

        The compiles between them wait for that step, so the last finds no slot until it is done.
        """
        rng, name = self._rng, f"generating{len(graph.steps)}"
        sub = Graph(rng.choice(["make", "ninja"]), f"{graph.folder}/{name}", graph.depth + 1)
        # ninja takes up the second stage as soon as it is ready. make might not.
        has_stages = sub.tool == "ninja" and rng.random() < 0.5
        needs = [sub.add("sleep 0.1 && : > $out", [])] if has_stages else []
        sub.add("sleep 0.4 && : > header && : > $out", needs)
        scripts = [("until header", 0.02)] * _WAITING_COMPILES + [("read header", 0.4)]
        for script, seconds in scripts:
            source = self._source(sub, script)
            self.history[f"{sub.folder}/{source}"] = f"to 2 {seconds}"
            sub.add(f"{self.toolchain}/g++ -c {source} -o $out", [])
        self._mark(sub, sub.steps[-1].name, f"undeclared generator under {sub.tool}")
        self._save(sub)
        graph.add(f"{sub.tool} -j2 -C {name} && : > $out", [])

    def _add_wrapped_program(self, graph: Graph) -> None:
        """What it prints is compared, so a loader's complaint shows too."""
        source = self._source(graph, "to 1 0.01")
        in_turn = "all: a b\na:; @sleep 0.2; echo a\nb:; @echo b\n"
        self._files[f"{graph.folder}/in-turn.make"] = in_turn
        make = "make --no-print-directory -sf in-turn.make"
        unprivileged = "sh -c 'id -u'" if graph.has_make_flags else make
        commands = {
            # Only a program that valgrind really runs gets this summary.
            # Its fifos for gdb would lie beside the sources, and keep a compile from restarting.
            "valgrind": "valgrind --vgdb=no /bin/true 2>&1 | grep -c 'ERROR SUMMARY'",
            "fakeroot": f"fakeroot sh -c '{self.toolchain}/g++ -c {source} -o $out.o"
            " && chown 7:7 $out.o && stat -c %u $out.o'",
            "another user": f"{_AS_NOBODY} {unprivileged}",
        }
        kind, needs = self._rng.choice(list(commands)), self._some_steps(graph)
        if kind in impossible_kinds():
            graph.add(": > $out", needs)
        else:
            self._mark(graph, graph.add(f"{commands[kind]} > $out 2>&1", needs), kind)

    def _mark(self, graph: Graph, step: str, kind: str) -> None:
        self.kinds.add(kind)
        self.kind_of[os.path.normpath(f"{graph.folder}/{step}.out")] = kind

    def _add_fifo_peers(self, graph: Graph) -> None:
        """Steps that can only finish together."""
        self.kinds.add("fifo")
        # In a folder of their own: a compile beside a fifo that is in use is never restarted.
        self._fifos = [f"pipes/fifo{index}" for index in range(self._rng.randint(1, 2))]
        first, *others = self._fifos
        commands = [f"cat {self._source(graph, 'to 1 0.03')} > {first} && : > $out"]
        commands += [f"cat {first} > {second} && : > $out" for second in others]
        reader = self._rng.choice(["cat {} > $out", f"{self.toolchain}/g++ -c {{}} -o $out"])
        commands.append(reader.format(self._fifos[-1]))
        self._rng.shuffle(commands)
        needs = self._some_steps(graph)
        for command in commands:
            graph.add(command, needs)

    def _add_wide(self, graph: Graph) -> None:
        self.kinds.add("wide")
        for _ in range(_WIDE_STEPS):
            # It looks like a compile, and costs next to nothing.
            graph.add(f": cc -c {self._source(graph, '')}", [])

    def _add_failure(self, graph: Graph) -> None:
        self.kinds.add("failure with -k" if self._keeps_going else "failure")
        # Without -k, how far the steps beside a failure get is luck, so there are none.
        needs = self._some_steps(graph) if self._keeps_going else [s.name for s in graph.steps]
        # ninja 1.13 exits as the last failure did, so several must agree, a sub-make's 2 included.
        fail = f"exit {2 if self._keeps_going else 3}"
        error = f"{self.toolchain}/g++ -c {self._source(graph, f'say error {fail}')} -o $out"
        failed = graph.add(self._rng.choice([error, fail]), needs)
        graph.add("echo too late > $out", [failed])
