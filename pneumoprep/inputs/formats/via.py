"""The CSV export of the VGG Image Annotator, which is recognised in order to refuse it by name."""

from catalog.errors import PneumoError
from pneumoprep.inputs.layouts import LabelSource, Layout


def reject_via(label_source: LabelSource) -> None:
    if label_source.table and label_source.table.find_column("region_shape_attributes"):
        raise PneumoError(
            f"{label_source.label_file} is a VGG Image Annotator (VIA) export, whose regions are "
            "JSON inside cells. Export the project as COCO JSON instead."
        )


LAYOUT = Layout(reject_via, priority=50)
