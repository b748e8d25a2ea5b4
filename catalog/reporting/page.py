"""The report: one HTML file that works offline."""

from dataclasses import replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from catalog.columns import VIEW, has_views
from catalog.errors import PneumoError
from catalog.locations import MAP_CAPTION
from catalog.reporting import findings, plots
from catalog.reporting.browser import build_browser_data
from catalog.reporting.content import Content, assemble_content
from catalog.reporting.definitions import define_regions, describe_variant
from catalog.reporting.examples import read_stored_images, select_examples
from catalog.reporting.layout import split_columns
from catalog.reporting.pictures import encode_heat_map, encode_picture
from catalog.reporting.results import describe_study
from catalog.reporting.tables import format_estimate
from catalog.runs import Runs
from catalog.storage.outputs import OutputWriter
from catalog.storage.paths import to_local_path
from catalog.study import Study

EXAMPLE_SIZE = 224
LEADING_CONFOUNDER_COUNT = 4


def report(
    study: str | Path | Study,
    output: str | Path,
    runs: str | Path | Runs | None = None,
    *,
    images: bool = True,
    by: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the audit, and the results of `runs`, as one HTML file of at most 15 MB.

    Args:
        study: A study or its directory.
        output: The file to write. Its name ends in `.html`.
        runs: The results of `pneumotrain run` or `evaluate` on this study.
        images: Whether to embed the study's images. Their ids are always listed.
        by: The metadata column to adjust for, as in `pneumotrain.table`.
        overwrite: Whether to replace a file that pneumocatalog did not write, or that was edited.

    Returns:
        The path of the file.

    Raises:
        PneumoError: The study is damaged, `runs` is from another study, or `output` is not an
            HTML path that may be written.
    """
    study, output = Study.open(study), to_local_path(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise PneumoError(f"{output} does not end in .html. Give an output such as report.html.")
    writer = OutputWriter.open(output.parent, [output.name], overwrite)
    page = _render_page(study, assemble_content(study, runs, by), images)
    return writer.write(output.name, page.encode())


def _render_page(study: Study, content: Content, with_images: bool) -> str:
    checks, run = content.audit.figures, content.run
    results, scores = (run.results, run.results.scores) if run else (None, {})
    group_column = VIEW if has_views(study.table("images")) else None
    if results:
        group_column = next(iter(results.figures.values()))["by"] or group_column
    confounders = content.tables.get("confounders")
    template = _create_environment().get_template("report.html")
    return template.render(
        study=study,
        info=study.info,
        study_description=describe_study(study.info),
        content=content,
        tables=content.tables,
        run=run,
        results=results,
        leading_confounders=confounders
        and replace(confounders, rows=confounders.rows[:LEADING_CONFOUNDER_COUNT]),
        descriptions={n: describe_variant(n, checks) for n in (*study.variants, *scores)},
        scored_regions=define_regions(scores, study.manifest),
        regions=define_regions(study.variants, study.manifest),
        examples=_encode_examples(study) if with_images else {},
        mask_findings=findings.list_mask_findings(checks),
        cohort_findings=findings.list_cohort_findings(checks, study.info),
        housekeeping=findings.list_housekeeping(checks, study.info),
        browser=build_browser_data(study, checks, scores, group_column, with_images),
        group_column=group_column,
    )


def _encode_examples(study: Study) -> dict[str, dict[str, str]]:
    """Return one image of each class, as each variant stores it."""
    image_ids = select_examples(study, 1)
    stored = {name: read_stored_images(study, name, image_ids) for name in study.variants}
    return {
        label: {
            name: encode_picture(pixels[image_id], EXAMPLE_SIZE)
            for name, pixels in stored.items()
            if image_id in pixels
        }
        for label, image_id in zip(("positive", "negative"), image_ids, strict=False)
    }


def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("catalog.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(
        chance=plots.CHANCE,
        map_caption=MAP_CAPTION,
        heat_colors=plots.HEAT_COLORS,
        outline_color=plots.OUTLINE_COLOR,
        encode_heat_map=encode_heat_map,
        find_outline_segments=plots.find_outline_segments,
        format_estimate=format_estimate,
        get_line_style=plots.get_line_style,
        split_columns=split_columns,
    )
    return environment
