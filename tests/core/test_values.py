import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servemark.core import files, units
from servemark.core.errors import InputError


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 9999))
def test_durations_in_gos_notation(hours, minutes, milliseconds):
    seconds = 3600 * hours + 60 * minutes + milliseconds / 1000
    assert units.parse_duration(f"{hours}h{minutes}m{milliseconds}ms") == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "s", "-1s", "1 day", "1e3", "nan", "5s5", "1,5s"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(InputError, match="not a duration"):
        units.parse_duration(text)


@given(st.floats(1e-6, 1e12))
def test_a_figure_keeps_three_digits(value):
    assert math.isclose(float(units.figure(value).replace(",", "")), value, rel_tol=0.005)


@given(st.recursive(st.text('[]{}"\\ a'), st.lists, max_leaves=10))
def test_brackets_inside_strings_are_not_nesting(value):
    padded = [value, "[" * 200]
    assert files.parse_json(json.dumps(padded).encode(), "x") == padded


def test_deep_json_is_refused():
    with pytest.raises(InputError, match="nests deeper"):
        files.parse_json(b"[" * 100_000, "x")
