import pytest

from servemark.analysis import flags
from servemark.analysis.cells import BUSY


@pytest.fixture
def busy(monkeypatch):
    """Marks trials as measured on a busy machine, whatever the rule for that is."""
    marked, of_trial = [], flags.of_trial

    def flagged(trial, *arguments, **options):
        return of_trial(trial, *arguments, **options) + [BUSY] * (trial in marked)

    def mark(trials):
        marked.extend(trials)
        return trials

    monkeypatch.setattr(flags, "of_trial", flagged)
    return mark
