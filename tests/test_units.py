import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobserver.errors import JobserverError
from jobserver.units import format_duration, format_size, parse_count, parse_duration, parse_size

GIB = 1 << 30
quick = settings(derandomize=True, max_examples=100, deadline=None)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        *((text, 16 * GIB) for text in ("16G", "16GiB", "16 gb", "16Gi", " 16g\n", "80%")),
        ("1.5g", 3 * GIB // 2),
        (".5T", 512 * GIB),
        ("512m", GIB // 2),
        ("4096 bytes", 4096),
        ("12.5 %", 5 * GIB // 2),
    ],
)
def test_sizes(text, size):
    assert parse_size(text, whole=20 * GIB) == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("4h", 14400), ("45s", 45), ("2 days", 172800)]
    + [(text, 5400) for text in ("90m", "1h30m", "1h 30min", "1.5h", "1:30:00")],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("parse", "text", "reason"),
    [
        (parse_size, "16", "write 16G or 16M"),
        (parse_size, "0G", "above zero"),
        (parse_size, "80%", "share of nothing"),
        (lambda text: parse_size(text, GIB), "101%", "at most 100%"),
        (parse_size, "9999P", "too large"),
        *((parse_size, text, "not a size") for text in ("", "-1G", "1e3G", "nanG", "1,5G")),
        pytest.param(parse_size, "9" * 10**6 + "G", "not a size", id="huge"),
        *((parse_count, text, "from 1 to") for text in ("0", "-1", "1.5", "1_0", "²", "4097")),
        (parse_duration, "90", "ambiguous"),
        (parse_duration, "1:30", "ambiguous"),
        (parse_duration, "0s", "above zero"),
        *((parse_duration, text, "not a duration") for text in ("", "30m1h", "1:60:00")),
    ],
)
def test_refusals(parse, text, reason):
    with pytest.raises(JobserverError, match=reason):
        parse(text)


def test_formats():
    sizes = {0: "0 B", 640 << 20: "640 MiB", GIB - 1: "1 GiB", 11 * GIB // 2: "5.5 GiB"}
    assert {size: format_size(size) for size in sizes} == sizes
    times = {0.42: "0.4s", 45: "45s", 59.7: "1m 00s", 725: "12m 05s", 14520: "4h 02m"}
    assert {seconds: format_duration(seconds) for seconds in times} == times


@quick
@given(st.text() | st.text("0123456789.:% gGiBhms"))
def test_any_text_is_positive_or_refused_in_one_short_line(text):
    for parse in (lambda text: parse_size(text, GIB), parse_count, parse_duration):
        try:
            assert parse(text) > 0
        except JobserverError as error:
            assert str(error).isprintable() and len(str(error)) < 800


@quick
@given(st.integers(1, 1 << 59), st.floats(1, 1e6))
def test_what_we_print_parses_back(size, seconds):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
