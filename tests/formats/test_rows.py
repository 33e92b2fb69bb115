"""The one rule for text that a spreadsheet would take for a formula."""

import pytest

from dmsense_mpi.formats.rows import inert


@pytest.mark.parametrize("text", ["=1+1", " =A1", "@SUM(A1)", "-A1", "+1+1", "-2+3", "\tx", "\rx"])
def test_a_formula_gets_a_quote(text):
    assert inert(text) == f"'{text}"


@pytest.mark.parametrize("text", ["", "a=b", "-1", "+2,5", "-1.5e-3", "Lab #1"])
def test_numbers_and_other_text_stay_as_they_are(text):
    assert inert(text) == text
