import sys

import pytest

REPORT = """
import jobserver, os, sys
jobserver.protect()
print("JOBSERVER_CAP" in os.environ)
"""
SETUP = """
import jobserver, os, sys
jobserver.protect()
with open({log!r}, "a") as log:
    print(sys.argv[1], "JOBSERVER_CAP" in os.environ, file=log)
from setuptools import setup
setup(name="example", version="1", py_modules=[])
"""


def test_a_script_keeps_its_arguments_stdin_folder_and_status(scripts):
    (scripts.folder / "below").mkdir()
    command = scripts.write("""
        os.chdir("below")
        jobserver.protect()
        print(os.environ["JOBSERVER_CAP"], sys.argv[1:], input(), sys.flags.optimize)
        sys.exit(7)
        """)
    command = [command[0], "-O", command[1], "build", "a b"]
    done = scripts.run(command, status=7, stdin="typed\n", MAX_JOBS="5")
    assert done.stdout == "5 ['build', 'a b'] typed 1\n"
    assert done.stderr.count("jobserver: 5 CPUs") == 1


@pytest.mark.parametrize(
    ("arguments", "variables", "protected"),
    [
        (["egg_info", "bdist_wheel"], {}, True),
        (["egg_info"], {}, False),
        (["build_ext", "--help"], {}, False),
        (["build"], {"JOBSERVER_PROTECT": "0"}, False),
    ],
)
def test_when_it_acts(scripts, arguments, variables, protected):
    done = scripts.run([sys.executable, "-c", REPORT, *arguments], **variables)
    assert done.stdout == f"{protected}\n"


def test_under_a_wrapper_it_does_nothing(scripts):
    command = [sys.executable, "-m", "jobserver", "-q", sys.executable, "-c", REPORT]
    done = scripts.run(command)
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_what_cannot_be_run_again_goes_on_with_one_line(scripts):
    host = scripts.write(f"exec({REPORT!r}, {{'__name__': '__main__'}})")
    for done in (scripts.run([sys.executable, "-"], stdin=REPORT), scripts.run(host)):
        assert done.stdout == "False\n"
        assert done.stderr.count("\n") == 1 and "put `jobserver` before it" in done.stderr


@pytest.mark.parametrize(
    "frontend",
    [
        "pip wheel --no-build-isolation --use-pep517 --no-index --no-deps -w dist .",
        "build --wheel --no-isolation",
    ],
)
def test_only_the_hook_that_builds_is_wrapped(scripts, frontend):
    log = scripts.folder / "hooks.log"
    (scripts.folder / "setup.py").write_text(SETUP.format(log=str(log)))
    scripts.run([sys.executable, "-m", *frontend.split()])
    *metadata, build = log.read_text().splitlines()
    assert build == "bdist_wheel True"
    assert metadata and all(line.endswith("_info False") for line in metadata)
    assert [path.suffix for path in (scripts.folder / "dist").iterdir()] == [".whl"]
