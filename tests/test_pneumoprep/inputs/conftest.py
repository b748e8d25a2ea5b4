import pytest

from pneumoprep import Labelling
from pneumoprep.inputs.dataset import read_dataset


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def create_files(source):
    """Create empty files in `source`. Reading the labels opens no image."""

    def create_files(*paths):
        for path in paths:
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            (source / path).touch()

    return create_files


@pytest.fixture
def write_table(tmp_path):
    """Write text or bytes outside `source`, under a name that is not searched for."""

    def write_table(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_table


@pytest.fixture
def read_labels(source, write_table):
    """Read `source` with the given content as its label file."""

    def read_labels(content, name="annotated.csv", **options):
        return read_dataset(source, Labelling(write_table(content, name), **options))

    return read_labels


@pytest.fixture
def read_boxes(read_labels):
    """Return the boxes of each image id, in the pixels of files of `size`."""
    from pneumoprep.inputs.boxes import find_box_faults, resolve_boxes
    from pneumoprep.inputs.faults import raise_faults

    def read_boxes(content, name="annotated.csv", size=(1024, 1024), **options):
        images = read_labels(content, name, **options).images
        raise_faults([f for i in images for f in find_box_faults(i.boxes, i.file.name, *size)])
        assert all(image.label == bool(image.boxes) for image in images)
        return {image.id: resolve_boxes(image.boxes, *size) for image in images}

    return read_boxes
