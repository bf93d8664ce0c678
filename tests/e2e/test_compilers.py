"""clang, hipcc and rustc are gated, learned and restarted as gcc is."""

import json

import pytest

from tests.toolchain import need

SLOW = "#include <regex>\n#include <iostream>\nint size() { return sizeof(std::regex); }\n"
KERNEL = "#include <hip/hip_runtime.h>\n__global__ void fill(int *out) { *out = 1; }\n"
RUST = "".join(f'pub fn f{n}() -> String {{ format!("{{}}", {n}) }}\n' for n in range(300))
# The first compiler to open the source finds from then on that its allocations fail.
STARVE_ONCE = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
static int starve_and_open(const char *name, const char *path, int flags, int mode) {
  const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  int is_source = !strcmp(file, "a.cpp") || !strcmp(file, "a.hip") || !strcmp(file, "a.rs");
  if (is_source && !mkdir("starved", 0777)) setrlimit(RLIMIT_AS, &(struct rlimit){1, 1});
  return ((int (*)(const char *, int, int))dlsym(RTLD_NEXT, name))(path, flags, mode);
}
int open(const char *p, int flags, int mode) { return starve_and_open("open", p, flags, mode); }
int open64(const char *p, int flags, int mode) { return starve_and_open("open64", p, flags, mode); }
"""


@pytest.mark.parametrize(
    ("compiler", "source", "text", "architectures"),
    [
        ("clang++ -c", "a.cpp", SLOW, set()),
        ("clang++ -fno-integrated-cc1 -c", "a.cpp", SLOW, set()),
        (
            "hipcc --offload-arch=gfx906 --offload-arch=gfx1030 -c",
            "a.hip",
            KERNEL,
            {"gfx906", "gfx1030"},
        ),
        ("rustc --crate-type=lib -O --emit=obj", "a.rs", RUST, set()),
    ],
    ids=["clang", "clang -cc1", "hipcc", "rustc"],
)
def test_a_compiler_that_runs_out_of_memory_starts_again_and_is_learned(
    project, compiler, source, text, architectures
):
    need(compiler.split()[0])
    project.write(source, text)
    project.run(
        "gcc", "-shared", "-fPIC", project.write("starve.c", STARVE_ONCE), "-o", "starve.so"
    )
    project.ninja_file([], extra=f"build a.o: run\n  line = {compiler} {source} -o a.o\n")
    variables = {"HIP_PLATFORM": "amd", "LD_PRELOAD": str(project.root / "starve.so")}
    output = project.wrap("--cpus", 1, "ninja", env=variables)
    assert "1 restart" in output and "rror" not in output
    assert (project.root / "a.o").stat().st_size
    records = [
        json.loads(line) for line in project.wrap("history", "export", "--all").splitlines()[1:]
    ]
    learned = [record for record in records if record["source"].endswith(source)]
    assert max(size for record in learned for _, size in record["curve"]) > 15 << 20
    assert {record["architecture"] for record in learned} >= architectures
