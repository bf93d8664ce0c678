"""Any input gives a result or the parser's own error. Limits and manifests have their own tests."""

import contextlib
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobserver.gate.protocol import ProtocolError, decode, encode, parse_exit, parse_hello
from jobserver.make.makeflags import parse_arguments, parse_makeflags, with_offer
from jobserver.ninja.options import parse_ninja_arguments
from jobserver.toolchains.commands import describe_command, describe_phase
from jobserver.toolchains.table import TOOLS
from tests.toolchain import need

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
PIECES = [
    *("-", "--", "-j", "-l", "-s", "-k", "-f", "-C", "-O", "-c", "-o", "-t", "j", "l", "=", ","),
    *("--jobs", "--jobserver-auth=", "fifo:", "--load-average", "--threads", "cd", "&&", "a.cu"),
    *("0", "1", "8", "2.5", "9" * 30, "²", "\\", "'", '"', " ", "\n", "\udcff", "X=1", "@"),
]
word = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=4).map("".join)
words = st.lists(word, max_size=8)


@seeded
@given(words)
def test_makes_arguments_lose_their_counts_and_keep_their_places(arguments):
    stripped = parse_arguments(arguments).stripped
    again = parse_arguments(stripped)
    assert len(stripped) == len(arguments)
    assert (again.jobs, again.auths, again.stripped) == (None, [], stripped)


@seeded
@given(words.map(" ".join))
def test_any_makeflags_can_carry_our_pool(text):
    # The last word is there for an option that lacks its value, which make itself would refuse.
    given = parse_makeflags(f"{text} -s")
    offered = parse_makeflags(with_offer(f"{text} -s", "/p"))
    assert offered == given._replace(auths=[*given.auths, "fifo:/p"])


@pytest.mark.parametrize(
    "line",
    ["-sj8", "-s -j 8", "--jobs=8", "--jobs 8", "-j2 -kj3", "-l4 -j3", "-I -j3", "-Oline -j3"],
)
def test_make_reads_the_same_count(line):
    show = "all:\n\t@echo $(filter -j%,$(MAKEFLAGS))"
    command = [need("make"), "-f-", *line.split()]
    shown = subprocess.run(command, input=show, capture_output=True, text=True).stdout.strip()
    assert parse_arguments(line.split()).jobs == (int(shown[2:]) if shown else None)


@seeded
@given(words)
def test_ninjas_arguments_change_only_in_their_count(arguments):
    if options := parse_ninja_arguments(arguments):
        ours = parse_ninja_arguments(options.arguments(7))
        assert ours.jobs == 7
        for name in ("most_failures", "folder", "manifest", "targets", "may_reorder"):
            assert getattr(ours, name) == getattr(options, name)


@seeded
@given(st.sampled_from(list(TOOLS.values())), words)
def test_a_compilers_source_is_absolute_or_unknown(tool, arguments):
    assert describe_phase(tool, arguments, "/p").source[:1] in ("", "/")
    compiled = describe_command(" ".join(["cc -c", *arguments]), "/p")
    assert not compiled or (compiled.source[0] == "/" and compiled.threads >= 1)


@seeded
@given(st.lists(st.binary(max_size=4) | st.sampled_from([b"1", b"-1", b"9" * 20]), max_size=12))
def test_gate_messages(fields):
    packet = b"".join(field + b"\0" for field in fields) or b"\0"
    assert encode(*decode(packet)) == packet
    with contextlib.suppress(ProtocolError):
        assert min(parse_hello(decode(packet), len(packet)).pool) >= -1
    with contextlib.suppress(ProtocolError):
        assert 0 <= parse_exit(decode(packet)).status <= 0xFFFF
