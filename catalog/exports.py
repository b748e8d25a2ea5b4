"""A study's tables and images, and a run's results, as files for other programs."""

from pathlib import Path

from catalog.reporting.image_files import IMAGE_DIRECTORY, list_image_files, write_image_files
from catalog.runs import Runs
from catalog.storage.outputs import OutputWriter
from catalog.storage.paths import to_local_path
from catalog.storage.tables import format_csv
from catalog.study import Study

IMAGE_LIST_FILE = "image_files.csv"


def export(
    study: str | Path | Study,
    folder: str | Path,
    *,
    images: bool = False,
    runs: str | Path | Runs | None = None,
    by: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write each of the study's tables as CSV. Every target is checked before any is written.

    Args:
        study: A study or its directory.
        folder: The output directory.
        images: Whether to write `images/<variant>/<id>.png`, and list them in image_files.csv.
        runs: Results of this study. The report's tables are then written as CSV and LaTeX, its
            plots as SVG and PDF, and its methods paragraph as text and LaTeX.
        by: With `runs`, the metadata column to adjust for, as in `pneumotrain.table`.
        overwrite: Whether to replace files that pneumocatalog did not write, or that were edited.

    Returns:
        The files written, with the directory `images` in place of the PNG files.

    Raises:
        PneumoError: The study is damaged, `runs` is from another study, or a target exists and
            may not be replaced.
    """
    study, directory = Study.open(study), to_local_path(folder)
    files = {
        f"{name}.csv": format_csv(study.table(name)).encode() for name in study.manifest.tables
    }
    if runs is not None or by is not None:
        # Imported here, because Matplotlib and scikit-learn take seconds to load.
        from catalog.reporting.content import assemble_content
        from catalog.reporting.publication import render_publication_files

        files |= render_publication_files(assemble_content(study, runs, by))
    if not images:
        writer = OutputWriter.open(directory, files, overwrite)
        return [writer.write(name, content) for name, content in files.items()]
    image_files = list_image_files(study)
    files[IMAGE_LIST_FILE] = format_csv(image_files).encode()
    writer = OutputWriter.open(directory, [*files, *image_files["file"]], overwrite)
    write_image_files(study, image_files, writer)
    paths = [writer.write(name, content) for name, content in files.items()]
    return [*paths, directory / IMAGE_DIRECTORY]
