"""COCO JSON. An image with no annotation has no finding."""

import math
from typing import Any

from catalog.errors import PneumoError
from pneumoprep.inputs.annotations import Annotation, reduce_annotations
from pneumoprep.inputs.boxes import MAX_COORDINATE, Box, Corners, Size
from pneumoprep.inputs.files import SourceFile, normalize_id
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.text import is_json, read_json, require_row_limit


def read_coco(label_source: LabelSource) -> LabelSet | None:
    file = label_source.label_file
    if file is None or not is_json(file):
        return None
    return LabelSet(reduce_annotations(_read_annotations(file), label_source.target_class))


def _read_annotations(file: SourceFile) -> list[Annotation]:
    coco = read_json(file)
    source_location = str(file)
    annotations = []
    try:
        require_row_limit(file, len(coco["images"]) + len(coco["annotations"]))
        keys = {image["id"]: normalize_id(image["file_name"]) for image in coco["images"]}
        if len(keys) < len(coco["images"]):
            raise PneumoError(f"{file} gives one id to two images. Make the ids unique.")
        frames = {image["id"]: _parse_frame(image) for image in coco["images"]}
        class_names = {category["id"]: str(category["name"]) for category in coco["categories"]}
        for number, record in enumerate(coco["annotations"], 1):
            source_location = f"{file} annotation {number}"
            key, frame = keys[record["image_id"]], frames[record["image_id"]]
            box = Box(_parse_corners(record, frame), source_location, frame)
            class_name = class_names[record["category_id"]]
            annotations.append(Annotation(source_location, key, None, class_name, "", box))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise PneumoError(
            f"{source_location} is not valid COCO ({error!r}). Expected images (id, file_name), "
            "categories (id, name) and annotations (image_id, category_id, bbox)."
        ) from error
    unannotated = sorted(set(keys.values()) - {annotation.key for annotation in annotations})
    return annotations + [
        Annotation(str(file), k, None, "No finding", "", None) for k in unannotated
    ]


def _parse_frame(image: Any) -> Size | None:
    width, height = float(image.get("width") or 0), float(image.get("height") or 0)
    return (width, height) if 0 < width < MAX_COORDINATE and 0 < height < MAX_COORDINATE else None


def _parse_corners(record: Any, frame: Size | None) -> Corners:
    """Return the bounding box of `bbox`, after CVAT's rotation about its centre."""
    x, y, width, height = map(float, record["bbox"])
    attributes = record.get("attributes")
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    if not all(abs(value) < MAX_COORDINATE for value in (x, y, width, height, degrees)):
        raise ValueError("the bbox is not in pixels")
    if not degrees or min(width, height) <= 0:
        return x, y, x + width, y + height
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    centre_x, centre_y = x + width / 2, y + height / 2
    half_width = (width * cosine + height * sine) / 2
    half_height = (width * sine + height * cosine) / 2
    max_x, max_y = frame or (math.inf, math.inf)  # a rotated box's corners may leave the image
    return (
        max(centre_x - half_width, 0),
        max(centre_y - half_height, 0),
        min(centre_x + half_width, max_x),
        min(centre_y + half_height, max_y),
    )


LAYOUT = Layout(read_coco, priority=40, file_names=("annotations.json",))
