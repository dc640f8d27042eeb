from types import SimpleNamespace as Fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from pcssl.recipes.comparison import Claim, Column, Row
from pcssl.workflows.reproduce.outcome import Entry, verdicts_on


def entry(name, values):
    cell = Fields(row=Row(name=name), encoder="dgcnn", column=Column(name="c", measure="svm"))
    return Entry(cell, tuple(Fields(scores={"accuracy": value}) for value in values))


def judge(own, *rivals, within=None):
    entries = [entry(str(number), values) for number, values in enumerate((own, *rivals))]
    against = [each.cell.row.name for each in entries[1:]]
    return list(verdicts_on(Claim(text="", row="0", against=against, within=within), entries))


@given(st.integers(0, 999), st.integers(2, 5), st.integers(2, 5))
def test_the_interval_is_welchs(seed, first, second):
    generator = np.random.default_rng(seed)
    own, rival = generator.normal(88, 0.5, first), generator.normal(87, 0.2, second)
    (verdict,) = judge(own.tolist(), rival.tolist())
    low, high = ttest_ind(own, rival, equal_var=False).confidence_interval()
    assert verdict.margin + np.array([-1, 1]) * verdict.reach == pytest.approx([low, high])
    assert entry("", own.tolist()).spread == pytest.approx(own.std(ddof=1))


@pytest.mark.parametrize(
    ("rivals", "within", "expected"),
    [
        ([[80, 80.1, 80.2]], None, ("held", "1")),
        ([[90, 90.1, 90.2]], None, ("did not hold", "1")),
        ([[80, 80.1, 80.2], [84.9, 85, 85.1]], None, ("undecided", "2")),
        ([[84, 84.1, 84.2], [70, 80, 90]], None, ("undecided", "2")),
        ([[70]], None, ("undecided", "1")),
        ([[85.1, 85.2, 85.3]], 0.5, ("held", "1")),
        ([[85.5, 85.6, 85.7]], 0.5, ("undecided", "1")),
        ([[80, 80.1, 80.2]], 0.5, ("did not hold", "1")),
    ],
)
def test_a_claim_is_as_good_as_its_worst_contest(rivals, within, expected):
    (verdict,) = judge([85, 85.1, 85.2], *rivals, within=within)
    assert (verdict.verdict, verdict.rival) == expected


def test_there_is_no_verdict_while_a_rival_is_not_run():
    assert judge([85, 86], [70, 71], []) == []
