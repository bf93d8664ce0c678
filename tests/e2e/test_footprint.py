"""A program that is no build tool or compiler behaves as if we were not there."""

import os
import platform
import shutil
import sys

import pytest

from tests.e2e.harness import JOBSERVER, is_stopped, wait_until
from tests.toolchain import TOOLS, need, unavailable

x86_64_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is about x86-64")
SHOW_LOADERS_VARIABLES = r"""
#include <stdio.h>
#include <string.h>
int main(int c, char **v, char **e) { for (; *e; e++) if (!strncmp(*e, "LD_", 3)) puts(*e); }
"""
# As gosu does: it drops root, and then becomes its arguments.
DROP_ROOT = """
#include <unistd.h>
int main(int c, char **v) { return setgid(65534) || setuid(65534) || execvp(v[1], v + 1); }
"""


def build(project, source, *flags, name="a"):
    project.run("gcc", project.write(f"{name}.c", source), *flags, "-o", name)
    return f"./{name}"


def assert_same(project, *command, status=0):
    """As the command itself, and as a step of a build. Returns what it prints."""
    expected = project.run(*command, status=status)
    assert project.wrap("-q", *command, status=status) == expected
    assert project.wrap("-q", "sh", "-c", '"$@"', "sh", *command, status=status) == expected
    return expected


@pytest.mark.parametrize("preload", [None, "", "libm.so.6"])
def test_the_loaders_variables_are_the_users_own(project, preload):
    project.env |= {} if preload is None else {"LD_PRELOAD": preload}
    shown = assert_same(project, build(project, SHOW_LOADERS_VARIABLES))
    assert ("LD_PRELOAD" in shown) == (preload is not None)


@pytest.mark.parametrize("linkage", ["-static", "-static-pie"])
def test_so_they_are_for_a_static_program_that_a_build_runs(project, linkage):
    program = build(project, SHOW_LOADERS_VARIABLES, linkage)
    assert project.wrap("-q", "env", program) == project.run(program)


def test_no_descriptor_of_ours_is_inherited(project):
    assert assert_same(project, "ls", "/proc/self/fd").split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize("before", [[], ["env", "-i"], ["env", "LD_PRELOAD=libm.so.6"]], ids=str)
def test_the_auxiliary_vector_still_follows_the_environment(project, before):
    source = """#include <elf.h>
int main(int c, char **v, char **e) {
  while (*e++) {}
  for (long *pair = (long *)e; *pair; pair += 2) if (*pair == AT_PAGESZ) return 0;
  return 1;
}"""
    assert_same(project, *before, build(project, source))


@pytest.mark.parametrize(
    "line", ["ldd /bin/true", "$(ldd /bin/true | grep -o '/[^ ]*ld-linux[^ ]*') --list /bin/true"]
)
def test_ldd_does_not_list_us(project, line):
    assert "libc.so" in assert_same(project, "sh", "-c", f"{line} | cut -d'(' -f1")


@pytest.mark.parametrize("name", ["a", "python3", "cc1plus"])
def test_valgrind_checks_the_program(project, name):
    bug = "#include <stdlib.h>\nint main(void) { volatile char *p = malloc(4); p[8] = 1; }"
    command = [need("valgrind"), "--error-exitcode=9", build(project, bug, name=name)]
    output = project.wrap(*command, status=9)
    assert output.count("Invalid write") == output.count("HEAP SUMMARY") == 1


@pytest.mark.parametrize("tool", ["ninja", "make"])
@pytest.mark.parametrize("host", ["valgrind", f"qemu-{platform.machine()}"])
def test_a_build_tool_stays_in_its_emulator(project, host, tool):
    line = "readlink /proc/$$PPID/exe > parent; true"
    project.write("build.ninja", f"rule show\n  command = {line}\nbuild parent: show\n")
    project.write("Makefile", f"parent:; {line}\n")
    # As a static qemu would, this one passes the gate on to its guest.
    options = "-E LD_PRELOAD=$JOBSERVER_GATE_SPARE" * host.startswith("qemu")
    project.wrap("sh", "-c", f"{need(host)} {options} {need(f'/usr/bin/{tool}')} -j2")
    assert host in (project.root / "parent").read_text()


def test_a_program_below_a_static_launcher_starts_once(project):
    start = "#include <unistd.h>\nint main(int c, char **v) { return execv(v[2], v + 2); }"
    launcher = build(project, start, "-static", name="sccache")
    project.wrap(need("strace"), "-feexecve", "-o", "calls", launcher, "cc", "/bin/true")
    assert (project.root / "calls").read_text().count('execve("/bin/true"') == 1


@x86_64_only
@pytest.mark.parametrize("through_script", [False, True])
def test_a_32_bit_program(project, through_script):
    project.write("a.s", ".globl _start\n_start: mov $1, %eax; mov $7, %ebx; int $0x80\n")
    loader = need("/lib/ld-linux.so.2")
    project.run("sh", "-c", f"as --32 a.s -o a.o && ld -m elf_i386 -pie -I {loader} a.o -o a")
    (project.root / project.write("script", f"#!{project.root}/a\n")).chmod(0o755)
    command = ["env", "./script"] if through_script else ["./a"]
    assert assert_same(project, *command, status=7) == ""


@pytest.mark.parametrize("how", ["setpriv", "su", "static"])
def test_a_change_of_user(public, how):
    line = 'id -u; echo "[$MAKEFLAGS]"; /bin/echo again'
    command = {
        "setpriv": [need("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", "sh"],
        "su": [need("su"), "-s", "/bin/sh", "nobody"],
        "static": [build(public, DROP_ROOT, "-static"), "sh"],
    }[how]
    public.env["PYTHONPATH"] = ""  # the installed package, wherever root keeps it
    assert assert_same(public, *command, "-c", line) == "65534\n[]\nagain\n"


@pytest.mark.parametrize("doomed", ["$XDG_CACHE_HOME", "$JOBSERVER_GATE"])
def test_a_step_deletes_the_gates_file(public, doomed):
    public.env["XDG_CACHE_HOME"] = str(public.root / "cache")
    (public.root / "site").chmod(0o755)
    sources = public.sources(8, "meet 2 to 0 0.05")
    public.ninja_file(sources, "work", f"build tidy: run\n  line = rm -r ${doomed}\n")
    manifest = public.root / "build.ninja"
    manifest.write_text(manifest.read_text().replace(".cpp\n", ".cpp || tidy\n"))
    output = public.run("/usr/bin/python3", "-B", *JOBSERVER[1:], "--cpus", 2, "ninja", "-j2")
    assert "ld.so" not in output and public.most_at_once() == 2
    public.assert_built(sources)


SPAWN = """
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
extern char **environ;
void *start(void *argv) {
  pid_t pid;
  int status, error = posix_spawnp(&pid, *(char **)argv, 0, 0, argv, environ);
  if (error) exit(error);
  wait(&status);
  exit(status != 0);
}
int main(int argc, char **argv) {
  pthread_attr_t small;
  pthread_t thread;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
  pthread_create(&thread, &small, start, argv + 1);
  pthread_join(thread, 0);
}
"""


@pytest.mark.parametrize("variables", [0, 3000, 9000])
def test_posix_spawn_on_the_smallest_stack_still_hands_the_gate_down(project, variables):
    project.env |= {f"V{number}": "" for number in range(variables)}
    project.write("f.cpp", "")
    spawner = build(project, f"#include <limits.h>\n{SPAWN}", "-pthread")
    project.wrap(spawner, project.bin / "cc1plus", "f.cpp")
    assert len(project.journal("phase")) == 1


@x86_64_only
@pytest.mark.parametrize(("version", "status"), [("2.2.5", 0), ("2.15", 8)])
def test_only_the_old_posix_spawn_runs_a_script_with_no_interpreter(project, version, status):
    choice = f'#include <limits.h>\n__asm__(".symver posix_spawnp,posix_spawnp@GLIBC_{version}");'
    (project.root / project.write("script", "echo ran")).chmod(0o755)
    spawner = build(project, choice + SPAWN, "-pthread")
    assert_same(project, spawner, "./script", status=status)
    project.write("f.cpp", "")
    project.wrap(spawner, project.bin / "cc1plus", "f.cpp")
    assert len(project.journal("phase")) == 1


def test_a_command_for_system_may_be_as_long_as_the_kernel_allows(project):
    call = "import os; os.system('echo ran #' + \"'\" * 131000)"
    assert assert_same(project, sys.executable, "-c", call) == "ran\n"


@x86_64_only
@pytest.mark.parametrize("through_loader", [True, False])
def test_glibc_2_17_below_a_static_launcher(project, through_loader):
    libraries = next(TOOLS.glob("glibc-2.17/*/sysroot/lib64"), None)
    if not libraries:
        unavailable("glibc-2.17 is not installed; .ci/run installs it")
    loader = libraries / "ld-linux-x86-64.so.2"
    source = '#include <unistd.h>\nvoid _start(void) { write(1, "ran", 3); _exit(0); }'
    old = [f"-Wl,-I{loader},-rpath,{libraries}", "-nostdlib", libraries / "libc.so.6"]
    start = "#include <unistd.h>\nint main(int c, char **v) { return execv(v[1], v + 1); }"
    launcher = build(project, start, "-static", name="sccache")
    command = [launcher, *[loader] * through_loader, build(project, source, *old)]
    assert assert_same(project, *command) == "ran"


def test_inside_fakeroot_as_a_user_who_is_not_root(public):
    sources = public.sources(6, "meet 2 to 0 0.05")
    public.write(sources[0], "starve-once")
    public.makefile(sources)
    wrapper = [need("fakeroot"), "/usr/bin/python3", "-B", *JOBSERVER[1:], "-q", "--cpus", 2]
    output = public.run(*wrapper, "make", "-j6", user=65534, group=65534, extra_groups=[])
    public.assert_built(sources)
    assert "jobserver:" not in output and (public.root / "jobserver-65534").is_dir()


def in_gvisor(project, *command):
    if os.geteuid() or not shutil.which("runsc"):
        unavailable("it needs root and runsc")
    sandbox = ["runsc", "--root=runsc", "--ignore-cgroups", "--network=none", "--platform=ptrace"]
    return project.run(*sandbox, "do", *command)


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_under_gvisor(project, tool):
    sources = project.sources(6, "meet 2 to 0 0.05")
    project.makefile(sources)
    project.ninja_file(sources)
    # Its files are gone when it ends, so it prints the log.
    line = f'"$@" {tool} -j6 >out 2>&1 && cat standin.log || cat out'
    wrapper = [*JOBSERVER, "--cpus", 2, "--memory", "1G"]
    project.log.write_text(in_gvisor(project, "sh", "-c", line, "sh", *wrapper))
    assert (project.most_at_once(), len(project.starts())) == (2, 6)


def test_the_python_api_gets_its_slots_from_the_wrapper_under_gvisor(project):
    code = "import jobserver\nwith jobserver.token(): pass"
    line = '"$@" >out 2>&1 && cat "$XDG_STATE_HOME"/jobserver/runs/* || cat out'
    command = [*JOBSERVER, sys.executable, "-c", code]
    assert '"task"' in in_gvisor(project, "sh", "-c", line, "sh", *command)


def test_a_static_change_of_user_where_only_root_can_read_the_package(public):
    (public.root / "site").chmod(0o700)
    private_cache = [
        need("unshare"),
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs no /var/cache && "$@"',
        "sh",
    ]
    if public.start(*private_cache, "true").wait():
        unavailable("cannot make a mount namespace")
    wrapper = ["/usr/bin/python3", "-B", *JOBSERVER[1:], "-q"]
    command = [build(public, DROP_ROOT, "-static"), "id", "-u"]
    assert public.run(*private_cache, *wrapper, *command) == "65534\n"


NO_LIST_OF_CHILDREN = """#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
static int hidden(const char *path) { return strstr(path, "/children") && (errno = ENOENT); }
int openat(int at, const char *path, int flags, ...) {
  return hidden(path) ? -1 : syscall(SYS_openat, at, path, flags, 0666);
}
int open64(const char *path, int flags, ...) { return openat(AT_FDCWD, path, flags); }
int stat64(const char *path, struct stat64 *found) {
  return hidden(path) ? -1 : fstatat64(AT_FDCWD, path, found, 0);
}"""


def test_a_kernel_that_lists_no_children(project):
    source = project.write("hide.c", NO_LIST_OF_CHILDREN)
    project.run("gcc", "-shared", "-fPIC", source, "-o", "hide.so")
    hiding = {"LD_PRELOAD": str(project.root / "hide.so")}
    look = "import os; print(os.path.exists('/proc/thread-self/children'))"
    assert project.run(sys.executable, "-c", look, env=hiding) == "False\n"
    # The driver is the phase, so all of its memory is its child's.
    shutil.copy(project.bin / "work", project.root / "grows")
    project.script("forks", "./grows $2; echo $? > $4")
    project.bin = project.root
    project.ninja_file(project.sources(2, "to 150 1 until go"), "forks")
    options = ["--cpus", 2, "--memory", "240M", "--program", "forks"]
    build = project.start(*JOBSERVER, *options, "ninja", env=hiding)
    wait_until(lambda: any(map(is_stopped, project.running())), "a child is paused")
    project.write("go", "")
    project.finish(build)
    assert [path.read_text() for path in project.root.glob("*.o")] == ["0\n"] * 2


def test_a_build_starts_without_the_slow_imports(project):
    project.write("build.ninja", "build all: phony\n")
    output = project.run(sys.executable, "-X", "importtime", *JOBSERVER[1:], "ninja")
    imported = {line.rpartition(" ")[2] for line in output.splitlines()}
    assert "jobserver.wrapper.supervisor" in imported
    assert not imported & {"psutil", "dataclasses", "tomllib", "jobserver.report"}
