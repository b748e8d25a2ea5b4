"""Box tables and COCO JSON, and the conversion of boxes to a file's pixels."""

import json
import shutil

import numpy as np
import pytest
from fixtures import RSNA_HEADER, load_all_arrays
from hypothesis import given
from hypothesis import strategies as st

from catalog import PneumoError
from pneumoprep import Labelling
from pneumoprep.inputs.boxes import Box, resolve_boxes
from pneumoprep.inputs.dataset import read_dataset

BOX = (20, 40, 36, 64)
VINDR = """image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max
a,Fibrosis,1,R1,10.0,10.0,50.0,50.0
a,fibrosis,1,R2,40.0,20.0,60.0,55.0
a,Fibrosis,1,R2,100.0,20.0,120.0,55.0
a,Nodule/Mass,2,R1,200.0,200.0,210.0,210.0
a,No finding,14,R3,,,,
b,No finding,14,R1,,,,
b,No finding,14,R2,,,,
c,Nodule/Mass,2,R3,5.0,5.0,9.0,9.0
c,No finding,14,R1,,,,
"""


@pytest.fixture(autouse=True)
def image_files(create_files):
    create_files("a.png", "b.png", "c.png", "d.png")


def create_coco(bbox, frame=(96, 96), **fields):
    images = [
        {"id": index, "file_name": name, "width": frame[0], "height": frame[1]}
        for index, name in enumerate(["a.png", "b.png"])
    ]
    annotation = {"image_id": 0, "category_id": 4, "bbox": bbox, **fields}
    categories = [{"id": 4, "name": "opacity"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [annotation]})


@pytest.mark.parametrize(
    "text",
    [
        "image,x1,y1,x2,y2\na,20,40,36,64\nb,,,,",
        "Image Index,Finding Label,x,y,w,h\na,Mass,20,40,16,24\nb,,,,,",
        "image,x0,y0,x1,y1\na,20,40,36,64\nb,,,,",
        "image,Bbox [x,y,w,h],,,\na,20.25,40.5,15.5,23.25\nb,,,,",
        "image,xmin,ymin,xmax,ymax,width,height\na,20,40,36,64,16,24\nb,,,,,,",
        "image,xmin,ymin,xmax,ymax,label\na,20,40,36,64,opacity\nb,,,,,",
        "image,xmin,ymin,xmax,ymax\na,0.2,0.4,0.36,0.64\nb,,,,",
        "image,xmin,ymin,xmax,ymax\na,20,40,36,64\nb,0,0,1,1",
        "image,label,x,y,w,h\na,1,20,40,16,24\nb,0,0,0,0,0",
        "image,class,xmin,ymin,xmax,ymax\na,opacity,20,40,36,64\nb,-1,-1,-1,-1,-1",
        "image,class,xmin,ymin,xmax,ymax\na,opacity,20,40,36,64\nb,No finding,0,0,1,1",
        "image,class,xmin,ymin,xmax,ymax\na,opacity,20,40,36,64\nb,No finding,0,0,100,100",
        "filename,width,height,xmin,ymin,xmax,ymax\na,25,50,5,20,9,32\nb,25,50,,,,",
        "image,image_width,image_height,x,y,w,h\na,200,400,40,160,32,96\nb,,,,,,",
    ],
)
def test_equivalent_box_tables(read_boxes, text):
    assert read_boxes(text, size=(100, 100)) == {"a": [BOX], "b": []}


@pytest.mark.parametrize(
    ("coco", "size", "expected"),
    [
        (create_coco([20, 40, 16, 24]), 96, BOX),
        (create_coco([20, 40, 16, 24]), 384, (80, 160, 144, 256)),
        (create_coco([20, 40, 16, 24], frame=(0, None)), 384, BOX),
        (create_coco([-1e-13, 40, 96.00000000000003, 24]), 96, (0, 40, 96, 64)),
        (create_coco([-0.0005, 40, 36, 24]), 96, (0, 40, 36, 64)),
        (create_coco([60, 40, 37, 24]), 96, (60, 40, 96, 64)),
        (create_coco([16, 44, 24, 16], attributes={"rotation": 90.0}), 96, BOX),
        (create_coco([40, 40, 20, 20], attributes={"rotation": 45}), 96, (35, 35, 65, 65)),
        (create_coco([0, 0, 20, 20], attributes={"rotation": 45}), 96, (0, 0, 25, 25)),
    ],
    ids=range(9),
)
def test_coco_boxes(read_boxes, coco, size, expected):
    assert read_boxes(coco, "a.json", size=(size, size)) == {"a": [expected], "b": []}


@pytest.mark.parametrize(
    ("coco", "size", "message"),
    [
        (create_coco([60, 40, 38, 24]), (384, 384), "x=98.* 96 x 96, and a.png is 384 x 384"),
        (create_coco([5, 5, 9, 9], frame=(60, 90)), (90, 60), "60 x 90, but a.png is 90 x 60"),
        (create_coco([5, 5, 9, 9], image_id=9), (96, 96), "annotation 1 is not valid COCO"),
        (create_coco([5, 5, 9, 9, 30]), (96, 96), "annotation 1 is not valid COCO"),
        ("{", (96, 96), "is not valid JSON"),
    ],
    ids=range(5),
)
def test_invalid_coco_is_refused(read_boxes, coco, size, message):
    with pytest.raises(PneumoError, match=message):
        read_boxes(coco, "a.json", size=size)


@given(st.lists(st.integers(0, 12), min_size=4, max_size=4, unique=True), st.integers(1, 40))
def test_a_scaled_box_is_the_smallest_that_covers_the_annotation(coordinates, side):
    x0, y0, x1, y1 = sorted(coordinates)
    mask = np.zeros((12, 12), bool)
    mask[y0:y1, x0:x1] = True
    scaled = mask.repeat(side, 0).repeat(side, 1).reshape(side, 12, side, 12).any(axis=(1, 3))
    rows, columns = np.nonzero(scaled)
    expected = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert resolve_boxes([Box((x0, y0, x1, y1), "", (12, 12))], side, side) == [expected]


def test_scaled_boxes_with_the_original_size_declared_are_refused(read_boxes):
    rows = [f"a,3000,3000,{x},100,{x + 150},400" for x in range(0, 300, 30)]
    text = "\n".join(["image,width,height,xmin,ymin,xmax,ymax", *rows])
    with pytest.raises(PneumoError, match=r"3000 x 3000, but a\.png is 512 x 512, and every box"):
        read_boxes(text, size=(512, 512))
    assert read_boxes(text, size=(300, 300))["a"][0] == (0, 10, 15, 40)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,,,,,1", "line 3: a positive has no box"),
        ("b,0,0,1,1,1", "line 3: a positive has no box"),
        ("b,1,2,3,4,0", "line 3: a negative has a box"),
        ("b,1,2,0,4,1", "line 3: the box .* has no area"),
        ("b,-11,2,30,4,1", r"line 3: box starts at x=-11, but b\.png is 1024 wide"),
        ("b,5,1000,5,35,1", r"line 3: box ends at y=1035, but b\.png is 1024 high"),
        ("b,1025,2,3,4,1", "line 3: box ends at x=1028"),
        ("b,1,2,,4,1", "line 3: the box has 3 of its 4"),
        ("b,1,2,wide,4,1", "line 3: width is 'wide'"),
        ("b,1,2,inf,4,1", "line 3: width is 'inf'"),
        ("b,,,,,2", "line 3: the label is '2'"),
        ('b,"1,024",2,3,4,1', "line 3: x_min is 1,024, where ',' could mark decimals or thousands"),
        ("a,,,,,0", "line 3: a is negative here and positive"),
    ],
)
def test_invalid_rows_are_refused_with_their_line(read_boxes, row, message):
    with pytest.raises(PneumoError, match=message):
        read_boxes(f"{RSNA_HEADER}\na,5,5,5,5,1\n{row}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{RSNA_HEADER}\na,0.2,0.3,0.1,0.1,1", "fractions of the image"),
        ("image,x,y,w,h,rotation\na,5,5,9,9,30\nb,,,,,", "line 2: the box has rotation 30"),
        ("filename,region_shape_attributes\na.png,{}", r"VGG Image Annotator \(VIA\)"),
    ],
)
def test_ambiguous_coordinates_are_refused(read_boxes, text, message):
    with pytest.raises(PneumoError, match=message):
        read_boxes(text)


@pytest.mark.parametrize(
    ("name", "positive", "negative"),
    [
        ("sick", "1", "0"),
        ("PTX", "yes", ""),
        ("Diagnosis", "TB", "other"),
        ("read", "TB", "Normal"),
    ],
)
def test_a_positive_in_an_unrecognised_column_is_not_a_negative(
    read_boxes, name, positive, negative
):
    text = f"image,x,y,w,h,{name}\na,20,40,16,24,{positive}\nb,,,,,{negative}\n"
    assert read_boxes(text) == {"a": [BOX], "b": []}
    with pytest.raises(PneumoError, match=f"line 4: {name} is '{positive}', as on the rows with"):
        read_boxes(f"{text}c,,,,,{positive}")


def test_a_confounder_is_not_mistaken_for_a_label(read_boxes):
    text = "image,x,y,w,h,site,smoker\na,20,40,16,24,A,1\nb,20,40,16,24,A,0\nc,,,,,A,1\nd,,,,,B,0"
    assert read_boxes(text) == {"a": [BOX], "b": [BOX], "c": [], "d": []}


def test_a_box_may_list_several_classes(read_boxes):
    text = "image,class,x,y,w,h\na,Infiltration|Pneumonia,20,40,16,24\nb,Pneumothorax,1,2,3,4"
    assert read_boxes(text, target_class="pneumonia") == {"a": [BOX], "b": []}


def test_vindr_merges_readers(read_boxes):
    merged = [(10, 10, 60, 55), (100, 20, 120, 55)]
    assert read_boxes(VINDR, target_class="FIBROSIS") == {"a": merged, "b": [], "c": []}
    for negatives, kept in (("normal", "b"), ("not-normal", "c")):
        assert list(read_boxes(VINDR, target_class="Fibrosis", negatives=negatives)) == ["a", kept]


@pytest.mark.parametrize("target_class", [None, "Edema"])
def test_a_missing_or_unknown_class_lists_the_classes(read_boxes, target_class):
    with pytest.raises(PneumoError, match="classes are: No finding, Nodule/Mass, fibrosis"):
        read_boxes(VINDR, target_class=target_class)


@pytest.mark.parametrize(
    ("negatives", "name"), [("normal", "Normal"), ("not-normal", "No Lung Opacity / Not Normal")]
)
def test_rsna_negatives(shared, negatives, name):
    rows = (shared / "rsna/stage_2_detailed_class_info.csv").read_text().splitlines()
    dataset = read_dataset(shared / "rsna", Labelling(negatives=negatives))
    expected = {row[:36] for row in rows if row[37:] == name}
    assert {image.id for image in dataset.images if not image.label} == expected
    assert sum(image.label for image in dataset.images) == 249
    assert dataset.has_rsna_labels


def test_a_build_resumes_once_a_box_is_corrected(noise_source, noise_study, build, tmp_path):
    source = shutil.copytree(noise_source, tmp_path / "copy")
    labels = (noise_source / "labels.csv").read_text()
    (source / "labels.csv").write_text(labels.replace(",6,7", ",60,7", 1))
    with pytest.raises(PneumoError, match=r"line 2: box ends at x=\d+, but i000\.dcm is 24 wide"):
        build(source, tmp_path / "study")
    (source / "labels.csv").write_text(labels)
    study = build(source, tmp_path / "study")
    assert load_all_arrays(study.path) == load_all_arrays(noise_study.path)
