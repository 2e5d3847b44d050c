import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.core.cpulist import MAX_CPU, format_cpulist, parse_cpulist
from moorage.core.errors import Invalid

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        pytest.param("0-2,8,10-11", (0, 1, 2, 8, 10, 11), id="ranges include both ends"),
        pytest.param("\n", (), id="blank is empty"),
        pytest.param("0-1\n\0", (0, 1), id="some kernels end with NUL"),
        pytest.param(" 4, 1 - 2 ,2", (1, 2, 4), id="spaces, order and repeats do not matter"),
        pytest.param(",".join([f"0-{MAX_CPU}"] * 5000), tuple(range(MAX_CPU + 1)), id="wide ranges repeat"),
    ],
)
def test_parsing(text, cpus):
    assert parse_cpulist(text) == cpus


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("3-1", "the range 3-1 runs backwards"),
        ("0-99999999999", "99999999999 is above the highest CPU number, 65535"),
        ("1,,2", "'' is neither a number nor a range"),
        ("-1", "'-1' is neither a number nor a range"),
        ("1 2", "'1 2' is neither a number nor a range"),
        ("²", "'²' is neither a number nor a range"),
    ],
)
def test_a_fault_is_named(text, reason):
    with pytest.raises(Invalid) as raised:
        parse_cpulist(text)
    assert raised.value.message == f"{text!r} is not a list of CPUs: {reason}."


def test_formatting_joins_runs_as_the_kernel_does():
    assert format_cpulist([11, 0, 1, 2, 8, 10, 8]) == "0-2,8,10-11"


@seeded
@given(st.sets(st.integers(0, 40) | st.integers(0, MAX_CPU)))
def test_a_formatted_list_parses_back(cpus):
    assert parse_cpulist(format_cpulist(cpus)) == tuple(sorted(cpus))


@seeded
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10))))
def test_ranges_parse_to_their_union(ranges):
    text = ",".join(f"{first}-{first + length}" for first, length in ranges)
    union = {first + step for first, length in ranges for step in range(length + 1)}
    assert parse_cpulist(text) == tuple(sorted(union))
