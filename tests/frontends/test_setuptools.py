"""A plain setuptools build compiles in parallel, and nothing else about it changes."""

import ast
import itertools
import json
import os
import shutil
import sys
import sysconfig
import textwrap
import zipfile
from pathlib import Path

import pytest

from jobserver.frontends.setuptools_hook import hook_folder_for
from tests.installing import make_venv, run, users_environment
from tests.toolchain import need, versioned
from tests.torch_python import torch_python

HOOK = Path(hook_folder_for(["python", "setup.py"]))

# Under gcc's -B, this stands in for the assembler, so the compiler itself is the real one. The
# sources named in $MEET wait for each other, so a test that expects them side by side does not
# depend on timing.
ASSEMBLER = r"""#!/bin/sh
for word; do case $word in *.o) source=$(basename "$word" .o).c ;; esac; done
echo "+ $source" >> "$LOGS/commands"
case " $MEET " in *" $source "*)
  touch "$LOGS/$source"
  for other in $MEET; do
    timeout 60 sh -c 'until [ -e "$0" ]; do sleep .02; done' "$LOGS/$other" || exit 9
  done
esac
sleep .1
eval "$BEFORE"
/usr/bin/as "$@"
status=$?
echo "- $source" >> "$LOGS/commands"
exit $status
"""


class Package:
    """Sources a.c to f.c, each with one function, and a setup.py that a test writes."""

    def __init__(self, folder):
        need("gcc")
        self.root, self.logs = folder / "package", folder / "logs"
        self.root.mkdir()
        self.python = sys.executable
        (folder / "as").write_text(ASSEMBLER)
        (folder / "as").chmod(0o755)
        self.environment = users_environment(
            folder, CC="gcc", CFLAGS=f"-B{folder}/", LOGS=self.logs, MEET="", PYTHONUNBUFFERED=1
        )
        for name in "abcdef":
            self.write(f"{name}.c", f"int {name}(void) {{ return 1; }}\n")

    def write(self, name, text):
        (self.root / name).write_text(textwrap.dedent(text))

    def setup(self, *extensions, code="", module="setuptools"):
        """An extension is the letters of its sources, and then maybe more arguments."""
        made = [
            f"Extension('x{number}', {[f'{name}.c' for name in letters]}, {arguments})"
            for number, (letters, _, arguments) in enumerate(e.partition(" ") for e in extensions)
        ]
        self.write(
            "setup.py",
            f"from {module.replace('distutils', 'distutils.core')} import Extension, setup\n"
            f"from {module}.command.build_ext import build_ext\n"
            f"import os\n{textwrap.dedent(code)}\n"
            f"setup(name='x', version='1', py_modules=[], ext_modules=[{', '.join(made)}],\n"
            "      cmdclass={'build_ext': build_ext})\n",
        )

    def run(self, *command, status=0, clean=True, **variables):
        shutil.rmtree(self.logs, ignore_errors=True)
        self.logs.mkdir()
        if clean:
            shutil.rmtree(self.root / "build", ignore_errors=True)
        return run(*command, status=status, cwd=self.root, env=self.environment | variables)

    def serial(self, *arguments, **options):
        return self.run(self.python, "setup.py", "build_ext", *arguments, **options)

    def wrapped(self, *arguments, cpus=2, **options):
        build = [self.python, "setup.py", "build_ext", *arguments]
        return self.run(*wrapper(cpus), *build, **options)

    def log(self):
        return (self.logs / "commands").read_text().splitlines()

    def commands(self):
        return sorted(line for line in self.log() if line[0] == "+")

    def most_at_once(self):
        return max(itertools.accumulate(1 if line[0] == "+" else -1 for line in self.log()))

    def outputs(self):
        files = (path for path in self.root.glob("build/**/*") if path.is_file())
        return {path: path.read_bytes() for path in files}

    def assert_as_serial(self, meet="", cpus=2, **options):
        """The same compiles, files and messages as without the wrapper."""
        serial = self.serial(**options), self.commands(), self.outputs()
        wrapped = self.wrapped(MEET=meet, cpus=cpus, **options), self.commands(), self.outputs()
        assert wrapped[1:] == serial[1:]
        assert messages(wrapped[0]) == messages(serial[0])


def wrapper(cpus=2, *options):
    return [sys.executable, "-m", "jobserver", "--cpus", cpus, *options]


def messages(done):
    """The folders for a later extension's objects are made sooner."""
    return [
        [line for line in text.splitlines() if not line.startswith(("jobserver:", "creating "))]
        for text in (done.stdout, done.stderr)
    ]


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_the_sources_of_an_extension_fill_the_cap(package):
    package.setup("abcdef")
    package.write("b.c", "#warning from b\n")
    package.write("c.c", "#warning from c\n")
    package.assert_as_serial("a.c b.c c.c", cpus=3)
    assert package.most_at_once() == 3


def test_separate_extensions_fill_the_cap(package):
    package.setup(*"abcdef")
    package.assert_as_serial("a.c b.c")
    assert package.most_at_once() == 2


def test_extensions_that_share_a_source_each_link_their_own_object(package):
    package.write("a.c", "int a(void) { return VALUE; }\n")
    package.setup(*(f"a{own} define_macros=[('VALUE', '{ord(own)}')]" for own in "bcd"), "e")
    package.assert_as_serial("a.c b.c e.c", cpus=4)


@pytest.mark.parametrize("method", ["_compile", "call"])
def test_a_build_that_has_code_of_its_own_for_each_file_stays_serial(package, method):
    code = f"""
        import functools
        class build_ext(build_ext):
            def build_extensions(self):
                original, self.count = self.compiler.{method}, 0
                @functools.wraps(original)
                def prepare_and_run(*arguments):
                    self.count += 1
                    open("value.h", "w").write(f"#define VALUE {{self.count}}")
                    original(*arguments)
                self.compiler.{method} = prepare_and_run
                super().build_extensions()
                print(self.count)
    """
    for name in "abcd":
        package.write(f"{name}.c", f'#include "value.h"\nint {name}(void) {{ return VALUE; }}\n')
    package.setup("ab", "cd", code=code)
    package.assert_as_serial()
    assert package.most_at_once() == 1


def test_an_extension_that_the_build_prepares_for_waits_its_turn(package):
    code = """
        class build_ext(build_ext):
            def build_extension(self, ext):
                open("value.h", "w").write(f"#define VALUE {ext.name[1]}")
                super().build_extension(ext)
    """
    for name in "abcd":
        package.write(f"{name}.c", f'#include "value.h"\nint {name}(void) {{ return VALUE; }}\n')
    package.setup("ab", "cd", code=code)
    package.assert_as_serial("c.c d.c")


def test_a_header_that_is_written_around_a_probe_is_whole_before_it_is_read(package):
    code = """
        class build_ext(build_ext):
            def build_extensions(self):
                with open("value.h", "w") as header:
                    self.compiler.compile(["f.c"], output_dir=self.build_temp)
                    header.write("#define VALUE")
                super().build_extensions()
    """
    package.write("a.c", '#include "value.h"\n#ifdef VALUE\nint a;\n#endif\n')
    package.setup("a", "b", code=code)
    package.assert_as_serial("a.c b.c")


@pytest.mark.parametrize("place", ["b.c", "include/deep.h"])
def test_a_rebuild_embeds_the_new_library_of_an_earlier_extension(package, place):
    (package.root / "include").mkdir()
    package.write("include/deep.h", "")
    package.write("b.h", "#include <deep.h>\n")
    package.write("b.c", '#include "b.h"\n')
    library = f"build/lib/x0{sysconfig.get_config_var('EXT_SUFFIX')}"
    package.write(place, f'__asm__(".data; .incbin \\"{library}\\"; .text");\n')
    package.setup("a", "b include_dirs=['include']")
    package.serial("-b", "build/lib")
    package.write("a.c", 'char a[] = "the new text";\n')
    package.wrapped("-f", "-b", "build/lib", clean=False)
    assert b"the new text" in next(package.root.glob("build/lib/x1*")).read_bytes()


def test_an_extension_links_with_an_earlier_one(package):
    library = f"build/lib/x0{sysconfig.get_config_var('EXT_SUFFIX')}"
    package.setup("a", f"b extra_objects=[{library!r}]", f"c depends=[{library!r}]")
    package.wrapped("-b", "build/lib", MEET="a.c b.c", cpus=3)
    assert package.log()[-2:] == ["+ c.c", "- c.c"]


@pytest.mark.parametrize("launcher", ["", "ccache ", "masquerade"])
def test_a_script_as_the_compiler_stays_serial(package, tmp_path, launcher):
    for folder in ("scripts", "cache"):
        (tmp_path / folder).mkdir()
    script = tmp_path / "scripts/gcc"
    script.write_text(f'#!/bin/sh\nexec {need("gcc")} "$@"\n')
    script.chmod(0o755)
    (tmp_path / "cache/gcc").symlink_to(need("ccache"))
    path = f"{tmp_path}/cache:{script.parent}:{package.environment['PATH']}"
    how = {"PATH": path} if launcher == "masquerade" else {"CC": f"{launcher}{script}"}
    package.setup("abc")
    package.wrapped(CCACHE_DISABLE="1", **how)
    assert package.most_at_once() == 1


def test_a_cache_before_a_real_compiler_is_parallel(package):
    package.setup("ab")
    package.wrapped(CC=f"{need('ccache')} gcc", CCACHE_DISABLE="1", MEET="a.c b.c")
    assert package.most_at_once() == 2


@pytest.mark.parametrize(
    "extension",
    ["abc extra_compile_args=['-MD', '-MFbuild/a.d']", "aba extra_link_args=['-zmuldefs']"],
)
def test_compiles_that_write_one_file_stay_serial(package, extension):
    package.setup(extension)
    package.assert_as_serial()
    assert package.most_at_once() == 1


def test_a_build_with_its_own_threads_is_left_alone(package):
    package.setup("abc", "def")
    package.wrapped("-j1")
    assert package.most_at_once() == 1


def test_keep_j_leaves_the_build_serial(package):
    package.setup("abc", "def")
    package.run(*wrapper(2, "--keep-j"), package.python, "setup.py", "build_ext")
    assert package.most_at_once() == 1


@pytest.mark.long
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_isolated_build_is_parallel_and_stays_isolated(package, installer):
    code = """
        import importlib.util
        assert not importlib.util.find_spec("pytest")
        assert "frontends/startup" not in os.environ.get("PYTHONPATH", "")
    """
    package.setup("ab", "c", code=code)
    package.write("pyproject.toml", '[build-system]\nrequires = ["setuptools"]\n')
    build = {
        "pip": [sys.executable, "-m", "pip", "wheel", "--wheel-dir", "dist", "."],
        "uv": [need("uv"), "build", "--wheel", "--python", sys.executable],
    }
    package.run(*wrapper(), *build[installer], MEET="a.c b.c")
    assert package.most_at_once() == 2
    [wheel] = package.root.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as files:
        assert sum(name.endswith(".so") for name in files.namelist()) == 2


def test_the_first_error_is_shown_once_and_as_ever(package):
    package.setup("abcd")
    package.write("b.c", "#error first\n")
    package.write("c.c", "#error second\n")
    serial, left = package.serial(status=1), package.outputs()
    wrapped = package.wrapped(status=1, cpus=4, MEET="a.c d.c")
    assert "#error first" in wrapped.stderr
    assert messages(wrapped) == messages(serial)
    assert package.outputs() == left


def test_an_optional_extension_may_fail(package):
    package.setup("ab optional=True", "cd")
    package.write("a.c", "#error not here\n")
    serial, built = package.serial(), package.outputs()
    assert messages(package.wrapped()) == messages(serial)
    assert package.outputs() == built


def test_a_failed_link_reads_as_ever(package):
    package.setup("ab libraries=['missing']", "cd")
    serial, left = package.serial(status=1), package.outputs()
    assert messages(package.wrapped(status=1, MEET="a.c b.c c.c", cpus=3)) == messages(serial)
    assert package.outputs() == left


def test_a_second_build_compiles_only_what_changed(package):
    package.setup("ab", "cd", "ef")
    package.serial()
    future = (package.root / "c.c").stat().st_mtime + 1000
    os.utime(package.root / "c.c", (future, future))
    package.wrapped(clean=False, MEET="c.c d.c")
    assert package.commands() == ["+ c.c", "+ d.c"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("python", "setuptools"),
    [
        ("3.8", None),
        ("3.8", "56.0.0"),
        ("3.8", "75.3.0"),
        ("3.10", None),
        ("3.15", "80.9.0"),
        ("3.14t", "81.0.0"),
    ],
)
def test_other_pythons_and_distutils(package, tmp_path, python, setuptools):
    packages = [f"setuptools=={setuptools}"] if setuptools else []
    package.python = make_venv(tmp_path / "venv", *packages, python=versioned(f"python-{python}"))
    package.setup("ab", "c", "ad", module="setuptools" if setuptools else "distutils")
    package.assert_as_serial("a.c b.c c.c", cpus=3)


@pytest.mark.long
def test_torch_without_ninja(package):
    package.python = torch_python()
    setup = """
        from setuptools import Extension, setup
        from torch.utils.cpp_extension import BuildExtension
        extension = Extension("x", ["a.c", "b.c", "c.c"], extra_compile_args={"cxx": ["-O1"]})
        setup(name="x", py_modules=[], ext_modules=[extension],
              cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)})
    """
    package.write("setup.py", setup)
    package.wrapped(MEET="a.c b.c", TORCH_NO_COMPILER_WRAPPER="1")
    assert sorted(path.name for path in package.root.rglob("*.o")) == ["a.o", "b.o", "c.o"]


@pytest.mark.parametrize("before", [None, "", "other", "other:"])
def test_the_hook_leaves_no_trace_and_runs_the_one_that_it_hid(tmp_path, before):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/sitecustomize.py").write_text("print('hidden')")
    show = (
        "import os, sys; modules = sorted(sys.modules); import json;"
        "print(json.dumps([os.environ.get('PYTHONPATH'), sys.path, sys.dont_write_bytecode,"
        "repr(sys.modules.get('sitecustomize')), len(sys.meta_path), [*sys.path_importer_cache],"
        "modules]))"
    )

    def start(path):
        paths = {} if path is None else {"PYTHONPATH": path}
        environment = users_environment(tmp_path, JOBSERVER_CAP=2, **paths)
        done = run(sys.executable, "-c", show, cwd=tmp_path, env=environment)
        *printed, state = done.stdout.splitlines()
        return [done.stderr, printed, *json.loads(state)]

    assert start(HOOK if before is None else f"{HOOK}:{before}") == start(before)


def test_any_python_can_read_the_sitecustomize():
    """A syntax error would also hide pip's. Python 2.7 has none of these."""
    tree = ast.parse((HOOK / "sitecustomize.py").read_text(), feature_version=(3, 7))
    newer = (ast.AnnAssign, ast.JoinedStr, ast.Starred)
    assert not [node for node in ast.walk(tree) if isinstance(node, newer)]
    assert not [node for node in ast.walk(tree) if getattr(node, "returns", None)]


@pytest.mark.parametrize(
    ("arguments", "is_hooked"),
    [
        (["setup.py", "develop"], True),
        (["-uB", "-W", "ignore", "-Xdev", "--", "/src/setup.py"], True),
        (["/pip/_vendor/pyproject_hooks/_in_process/_in_process.py", "build_wheel", "/t"], True),
        (
            ["-u", "-c", "exec(compile('''import setuptools''', 'setup.py', 'exec'))", "develop"],
            True,
        ),
        (["-cimport own as backend; backend.build_wheel('.')"], True),
        (["-c", "print(1)", "setup.py"], False),
        (["-c", "import setuptools; print(setuptools.__version__)"], False),
        (["_in_process.py", "build_sdist", "/t"], False),
        (["train.py", "setup.py"], False),
        (["-m", "black", "setup.py"], False),
        (["-W", "setup.py", "-"], False),
        (["-uI", "setup.py"], False),
        (["-S", "setup.py"], False),
        (["-c"], False),
        ([], False),
    ],
)
def test_which_pythons_get_the_hook(arguments, is_hooked):
    assert hook_folder_for(["python3", *arguments]) == (str(HOOK) if is_hooked else None)
