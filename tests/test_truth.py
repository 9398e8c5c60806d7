"""Each figure that servemark prints, against a server for which its true value is known."""

import pytest
from support import manual, truth


@pytest.fixture(scope="module")
def outcomes():
    return truth.outcomes()


@pytest.mark.parametrize(
    "number", range(len(truth.CASES)), ids=[f"{it.server}: {it.load}" for it in truth.CASES]
)
def test_the_figures_are_true(number, outcomes):
    assert outcomes[number].faults == []


def test_the_manual_has_every_row():
    blank = [truth.Outcome(dict.fromkeys(case.truths), []) for case in truth.CASES]
    page = (manual.ROOT / "docs/method.md").read_text()
    rows = (row.rsplit("|", 3)[0] for row in truth.table(blank))
    assert [row for row in rows if row not in page] == []
