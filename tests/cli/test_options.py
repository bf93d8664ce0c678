import os
import subprocess
import sys

import pytest

from jobserver.cli.options import parse_options, read_settings
from jobserver.errors import JobserverError


def settings(*arguments, **variables):
    variables = {f"JOBSERVER_{name}": text for name, text in variables.items()}
    return read_settings(parse_options([*arguments, "true"]), ["true"], variables)


# The variable and its text, an option that overrules it, how to read the setting, and both results.
CASES = [
    ("CPUS", "3", "--cpus=5", lambda found: found.cpus.count, 3, 5),
    ("MEMORY", "3M", "--memory=5M", lambda found: found.memory.cap_bytes >> 20, 3, 5),
    ("KEEP_J", "1", "--no-keep-j", lambda found: found.keep_j, True, False),
    ("KEEP_J", "off", "--keep-j", lambda found: found.keep_j, False, True),
    ("NO_GATE", "True\r", "--gate", lambda found: found.use_gate, False, True),
    ("NO_GATE", "0", "--no-gate", lambda found: found.use_gate, True, False),
    ("HISTORY", "a", "--history=b", lambda found: found.history, "a", "b"),
    ("POOL", "a\r", "--pool=b", lambda found: found.pool, "a", "b"),
    ("DEADLINE", "1h", "--deadline=1m", lambda found: found.deadline, 3600, 60),
    ("TIME_LIMIT", "1h", "--time-limit=1m", lambda found: found.time_limit, 3600, 60),
    ("REPORT", "a", "--report=b", lambda found: found.report, "a", "b"),
    ("CACHE", "/a", "--cache=/b", lambda found: found.cache, "/a", "/b"),
    ("SHARD", "1/2\r", "--shard=3/8", lambda found: found.shard, (1, 2), (3, 8)),
    ("QUIET", "yes", "-v", lambda found: found.verbosity, -1, 1),
    ("QUIET", "1", "--no-quiet", lambda found: found.verbosity, -1, 0),
    ("VERBOSE", "1", "-q", lambda found: found.verbosity, 1, -1),
    ("VERBOSE", "1", "--no-verbose", lambda found: found.verbosity, 1, 0),
]


@pytest.mark.parametrize(("variable", "text", "option", "read", "alone", "overruled"), CASES)
def test_an_option_beats_its_variable(variable, text, option, read, alone, overruled):
    needed = ["--cache=c"] * (variable == "SHARD")
    assert read(settings(*needed, **{variable: text})) == alone
    assert read(settings(*needed, option, **{variable: text})) == overruled
    assert read(settings(*needed, option, **{variable: "not usable"})) == overruled


def test_every_option_has_a_variable():
    options = set(vars(parse_options([]))) - {"command", "version", "program"}
    assert options == {case[0].removeprefix("NO_").lower() for case in CASES}


def test_programs_add_up_and_the_option_wins():
    programs = settings("--program=b", PROGRAMS="a=restart, b=restart").programs
    assert [programs.tool(name).restartable for name in "ab"] == [True, False]


def test_blank_variables_are_not_set():
    blank = settings(**{case[0]: " " for case in CASES})
    assert blank._replace(programs=None) == settings()._replace(programs=None)


def test_verbose_beats_quiet_among_variables_but_not_among_options():
    assert settings(QUIET="1", VERBOSE="1").verbosity == 1
    with pytest.raises(JobserverError, match="not allowed with"):
        settings("-q", "-v")


@pytest.mark.parametrize("variable", ["KEEP_J", "NO_GATE", "POOL", "DEADLINE", "TIME_LIMIT"])
def test_a_bad_variable_is_named(variable):
    with pytest.raises(JobserverError, match=rf"^JOBSERVER_{variable}: .*'so so'"):
        settings(**{variable: "so so"})


def nested(outer, inner, **variables):
    jobserver = [sys.executable, "-m", "jobserver"]
    command = [*jobserver, *outer, *jobserver, *inner, "echo", "ran"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return result.returncode, result.stdout, result.stderr


def test_a_nested_jobserver_ignores_variables_that_the_outer_one_overruled():
    variables = {"JOBSERVER_VERBOSE": "1", "JOBSERVER_TIME_LIMIT": "soon"}
    assert nested(["-q", "--time-limit=1h"], [], **variables) == (0, "ran\n", "")


def test_a_nested_time_limit_is_not_dropped_in_silence():
    status, output, errors = nested(["-q"], ["--time-limit=1h"])
    assert (status, output) == (0, "ran\n")
    assert "--time-limit has no effect inside another jobserver" in errors
