"""The report's tables, plots and methods as files for a manuscript."""

from catalog.reporting.content import Content
from catalog.reporting.figures import FILE_FORMATS, render_plot
from catalog.reporting.latex import escape_latex, format_latex_table
from catalog.storage.tables import format_csv


def render_publication_files(content: Content) -> dict[str, bytes]:
    """Return the content of each file, by name."""
    texts = {}
    for name, table in content.tables.items():
        texts[f"{name}.csv"] = format_csv(table.to_frame())
        texts[f"{name}.tex"] = format_latex_table(table)
    if content.run:
        methods = content.run.methods
        texts["methods.txt"] = "\n\n".join([methods.paragraph, *methods.references]) + "\n"
        texts["methods.tex"] = (
            "\n\n".join(map(escape_latex, [methods.paragraph, *methods.references])) + "\n"
        )
    files = {name: text.encode() for name, text in texts.items()}
    for plot in content.list_plots():
        files |= {f"{plot.name}.{suffix}": render_plot(plot, suffix) for suffix in FILE_FORMATS}
    return files
