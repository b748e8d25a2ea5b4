import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.reporting.latex import escape_latex, format_latex_table
from catalog.reporting.layout import split_columns
from catalog.reporting.tables import Column, Table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("50% & $1 #a_b", r"50\% \& \$1 \#a\_b"),
        ("^^5c~", r"\textasciicircum{}\textasciicircum{}5c\textasciitilde{}"),
        ("[1]\n\n*a--b", "{[}1{]}  {*}a-{}-b"),
    ],
)
def test_escapes(text, expected):
    assert escape_latex(text) == expected


@given(st.text("\\{}$&#%^_~[]a- \n"))
def test_no_active_character_survives(text):
    inert = r"\\text(backslash|asciicircum|asciitilde)\{\}|\\[{}$&#%_]|\{[\[\]]?\}"
    assert set(re.sub(inert, "", escape_latex(text))) <= set("a- ")


def test_negative_numbers_get_a_minus_sign():
    estimate = {"value": -0.1, "low": -0.2, "high": 0.05}
    table = Table("t", "T", ["x", Column("ΔAUC", "+.2f")], [["fixed-90", estimate]])
    assert r"fixed-90 & $-$0.10 ($-$0.20 to +0.05) \\" in format_latex_table(table)


@given(st.integers(2, 40), st.integers(2, 8))
def test_split_keeps_every_column_once(column_count, max_column_count):
    titles = [str(index) for index in range(column_count)]
    parts = split_columns(Table("t", "T", titles, [titles]), max_column_count)
    assert [title for part in parts for title in part.header[1:]] == titles[1:]
    assert all(part.rows == [part.header] and part.header[0] == "0" for part in parts)
    assert max(len(part.header) for part in parts) <= max_column_count
