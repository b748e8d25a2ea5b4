"""The contact sheet: a row for each image, and a column for each variant."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from catalog import geometry
from catalog.columns import FOLD, IMAGE_ID, LABEL, UNKNOWN, VIEW
from catalog.errors import PneumoError, format_truncated_list
from catalog.reporting.audit_tables import describe_fold
from catalog.reporting.examples import read_stored_images, select_examples
from catalog.storage.outputs import OutputWriter
from catalog.storage.paths import to_local_path
from catalog.study import Study
from catalog.variants import ORIGINAL

TILE_SIZE, GAP, CAPTION_HEIGHT = 240, 6, 24
MAX_IMAGE_COUNT = 100
BOX_COLOR = "#ffb000"


def show(
    study: str | Path | Study,
    output: str | Path,
    image_ids: Sequence[str] = (),
    *,
    overwrite: bool = False,
) -> Path:
    """Write a contact sheet. Annotated boxes are outlined on `original`.

    Args:
        study: A study or its directory.
        output: The PNG file to write.
        image_ids: At most 100 ids; by default three positives and three negatives.
        overwrite: Whether to replace a file that pneumocatalog did not write, or that was edited.

    Returns:
        The path of the file.

    Raises:
        PneumoError: An id is unknown, or `output` is not a PNG path that may be written.
    """
    study, output = Study.open(study), to_local_path(output)
    image_ids = list(image_ids) or select_examples(study, 3)
    known_ids = set(study.table("images")[IMAGE_ID])
    if unknown_ids := [image_id for image_id in image_ids if image_id not in known_ids]:
        raise PneumoError(
            f"{study.path} has no image {format_truncated_list(unknown_ids)}. "
            "Its ids are in images.parquet."
        )
    if len(image_ids) > MAX_IMAGE_COUNT:
        raise PneumoError(f"{len(image_ids)} ids were given. Give at most {MAX_IMAGE_COUNT}.")
    if output.suffix.lower() != ".png":
        raise PneumoError(f"{output} does not end in .png. Give an output such as sheet.png.")
    writer = OutputWriter.open(output.parent, [output.name], overwrite)
    buffer = io.BytesIO()
    _draw_sheet(study, image_ids).save(buffer, "PNG")
    return writer.write(output.name, buffer.getvalue())


def _draw_sheet(study: Study, image_ids: list[str]) -> Image.Image:
    width = len(study.variants) * (TILE_SIZE + GAP) + GAP
    height = CAPTION_HEIGHT + len(image_ids) * (TILE_SIZE + CAPTION_HEIGHT) + GAP
    sheet = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.font = ImageFont.load_default(15)
    for column, variant in enumerate(study.variants):
        left = GAP + column * (TILE_SIZE + GAP)
        stored = read_stored_images(study, variant, image_ids)
        draw.text((left + TILE_SIZE // 2, CAPTION_HEIGHT // 2 + 2), variant, "black", anchor="mm")
        for row, image_id in enumerate(image_ids):
            top = 2 * CAPTION_HEIGHT + row * (TILE_SIZE + CAPTION_HEIGHT)
            if image_id not in stored:
                centre = left + TILE_SIZE // 2, top + TILE_SIZE // 2
                draw.text(centre, "excluded", "grey", anchor="mm")
                continue
            tile = Image.fromarray(stored[image_id]).resize((TILE_SIZE, TILE_SIZE))
            sheet.paste(tile, (left, top))
            if variant == ORIGINAL:
                _outline_boxes(draw, study, image_id, left, top)
                caption = _describe_image(study, image_id)
                draw.text((left, top - CAPTION_HEIGHT + 4), caption, "black")
    return sheet


def _outline_boxes(
    draw: ImageDraw.ImageDraw, study: Study, image_id: str, left: int, top: int
) -> None:
    boxes = study.table("boxes")
    boxes = boxes[boxes[IMAGE_ID] == image_id]
    source_sizes = study.get_source_sizes(boxes)
    for box in geometry.compute_footprints(geometry.get_corners(boxes), source_sizes, TILE_SIZE):
        draw.rectangle((box + np.array([left, top, left - 1, top - 1])).tolist(), outline=BOX_COLOR)


def _describe_image(study: Study, image_id: str) -> str:
    images = study.table("images")
    image = images[images[IMAGE_ID] == image_id].iloc[0]
    label = "positive" if image[LABEL] else "negative"
    parts = [
        f"synthetic {label}" if study.info.dataset == "synthetic" else label,
        "" if image[VIEW] == UNKNOWN else image[VIEW],
        describe_fold(image[FOLD], study.info),
    ]
    return f"{image_id}: {', '.join(filter(None, parts))}"
