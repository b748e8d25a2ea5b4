"""The variant behind the headline."""

import pytest

from catalog.evidence import choose_lead_variant

SHORTCUT, NO_SHORTCUT = ("shortcut", "above-threshold"), ("no-shortcut", "within-margin")
WIDE, LEAKING = ("inconclusive", "wide-interval"), ("inconclusive", "mask-leakage")


@pytest.mark.parametrize(
    ("decisions", "expected"),
    [
        ({"random": SHORTCUT, "fixed-70": SHORTCUT, "fixed-90": SHORTCUT}, "fixed-90"),
        ({"chest": SHORTCUT, "fixed-90": NO_SHORTCUT}, "chest"),
        ({"fixed-70": WIDE, "fixed-90": NO_SHORTCUT}, "fixed-70"),
        ({"random": LEAKING, "fixed-90": NO_SHORTCUT}, "fixed-90"),
        ({"random": LEAKING}, "random"),
        ({}, None),
    ],
)
def test_the_lead_variant(decisions, expected):
    assert choose_lead_variant(decisions) == expected
