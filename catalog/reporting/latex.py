"""Tables as LaTeX, in which users' text stays text."""

import re
from collections.abc import Sequence

from catalog.reporting.layout import split_columns
from catalog.reporting.tables import Cell, Table

MAX_COLUMN_COUNT = 5
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # After the `\\` that ends a row, `[` and `*` would be read as its arguments.
        **{character: f"{{{character}}}" for character in "[]*"},
        **{chr(code): " " for code in (*range(32), 127)},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "Δ": r"$\Delta$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)
# Shrinks a table only if it is wider than the text.
_FIT_TO_LINE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally."""
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))


def format_latex_table(table: Table) -> str:
    """Return a `table` float, with a `tabular` for each group of columns."""
    caption = escape_latex(f"{table.title}. {table.note}".strip())
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}\label{{tab:{table.name}}}",
    ]
    for part in split_columns(table, MAX_COLUMN_COUNT):
        lines += [
            r"\medskip",
            _FIT_TO_LINE,
            rf"\begin{{tabular}}{{{'l' * len(part.columns)}}}",
            r"\toprule",
            _format_row(part.header, part.header),
            r"\midrule",
            *map(_format_row, part.format_rows(), part.rows),
            r"\bottomrule",
            r"\end{tabular}}\par",
        ]
    return "\n".join([*lines, r"\end{table}", ""])


def _format_row(texts: list[str], cells: Sequence[Cell]) -> str:
    sources = [
        escape_latex(text) if isinstance(cell, str) else escape_latex(text).replace("-", "$-$")
        for text, cell in zip(texts, cells, strict=True)
    ]
    return " & ".join(sources) + r" \\"
