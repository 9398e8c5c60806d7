"""Where two sets of an LLM's answers part."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.analysis.agreement import agreement
from servemark.records.streams import Agreement, Divergence


def reply(text, reasoning="", **how):
    return json.dumps([text, reasoning, ""], **how).encode()


def test_the_same_words_agree_however_they_are_escaped():
    assert agreement([(reply("é😀"), reply("é😀", ensure_ascii=False))]) == Agreement(1, 0)


def test_reasoning_comes_first_and_examples_are_safe_to_show():
    pairs = [
        (reply("a\nbc", "hm"), reply("a\nb\x1b\ud83d", "hm")),
        (reply("", "x"), reply("", "y")),
    ]
    found = agreement([*pairs, (reply("a" * 99), reply("a" * 100))])
    assert (found.different, found.median_at) == (3, 5)
    assert found.examples[0] == Divergence("reasoning", 0, "", "x", "y")
    assert (found.examples[1].before, found.examples[1].second[:4]) == ("a\\nb", "\\x1b")
    assert found.examples[2] == Divergence("text", 99, "a" * 40, "", "a")


def test_no_part_of_a_secret_is_in_an_example():
    key = "sk-0123456789abcdef"
    assert "0123" not in repr(agreement([(reply("." * 30 + key), reply("!"))], [key]))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(), st.text(), st.text())
def test_answers_part_after_all_that_they_share(shared, first, second):
    found = agreement([(reply(f"{shared}a{first}"), reply(f"{shared}b{second}"))])
    assert found.median_at == found.examples[0].at == len(shared)
