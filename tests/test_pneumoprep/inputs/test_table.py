"""Tables in the forms that spreadsheets and scripts save them."""

import csv
import gzip
import io
import zipfile

import openpyxl
import pytest
from fixtures import RSNA_HEADER, load_all_arrays

from catalog import PneumoError
from pneumoprep import Labelling
from pneumoprep.inputs import text as table_text
from pneumoprep.inputs.dataset import read_dataset

LABELS = f"{RSNA_HEADER}\n000123,10.5,20,30,40.25,1\n1e5,,,,,0\n000123,100,20,30,40,1\nab,,,,,0\n"
PEOPLE = "patientId,person\n000123,7\n1e5,7\nab,8\n"
BOXES = {"000123": [(10, 20, 41, 61), (100, 20, 130, 60)], "1e5": [], "ab": []}


@pytest.fixture(autouse=True)
def image_files(create_files):
    create_files(*(f"{image_id}.dcm" for image_id in BOXES))


def reverse_rows(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *reversed(rows)])


def create_workbook(**rows_by_sheet):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


TRANSFORMS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper case": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: "\n".join(f'"{r}"'.replace(",", '","') for r in text.splitlines()),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,,,\n\n"),
    "title": lambda text: "Image, label, March\nsep=,\n\n" + text,
    "trailing delimiters": lambda text: text.replace("\n", ",,\n"),
    "full-width digits": lambda text: text.replace("7", "\uff17", 1).replace("20", "\uff120"),
    "row order": reverse_rows,
    "repeated row": lambda text: text + text.splitlines()[1],
    "concatenated": lambda text: text + text,
}


@pytest.mark.parametrize("form", TRANSFORMS)
def test_the_saved_form_changes_nothing(read_labels, read_boxes, write_table, form):
    write_table(PEOPLE, "people.csv")
    expected = read_labels(LABELS).compute_fingerprints()
    write_table(TRANSFORMS[form](PEOPLE), "people.csv")
    dataset = read_labels(TRANSFORMS[form](LABELS))
    assert read_boxes(TRANSFORMS[form](LABELS)) == BOXES
    assert [image.patient for image in dataset.images] == [1, 1, 2]
    assert dataset.compute_fingerprints() == expected


def test_fingerprints_equal_those_of_format_1(read_labels, write_table):
    metadata = "id,view,sex,age\n000123,ap,Male,95\n1e5,Lateral,F,018M\nab,,,\n"
    write_table(PEOPLE, "people.csv")
    fingerprints = read_labels(LABELS, metadata=write_table(metadata)).compute_fingerprints()
    assert dict(list(fingerprints.items())[:3]) == {
        "labels": "dbd861dda2f04151",
        "people": "4c21f3cb28b4800c",
        "metadata": "2e8259b127ae982e",
    }


def test_row_order_changes_no_array(noise_source, noise_study, build, write_table):
    labels = write_table(reverse_rows((noise_source / "labels.csv").read_text()))
    study = build(noise_source, labelling=Labelling(labels))
    assert load_all_arrays(study.path) == load_all_arrays(noise_study.path)


def test_gzip(read_boxes, source):
    compressed = gzip.compress(LABELS.encode())
    assert read_boxes(compressed, "a.csv.gz") == BOXES
    with pytest.raises(PneumoError, match=r"a\.csv\.gz is not a valid gzip file"):
        read_boxes(compressed[:-12], "a.csv.gz")
    (source / "labels.csv.gz").write_bytes(compressed)
    assert [image.id for image in read_dataset(source, Labelling()).images] == list(BOXES)


def test_workbook(read_boxes, create_files):
    create_files("17.dcm")
    rows = [[], ["March"], *csv.reader(LABELS.splitlines()), [17, 1.5, 2, 3, 4, True]]
    content = create_workbook(readme=[["file", "made in March"]], data=rows)
    assert read_boxes(content, "a.xlsx") == BOXES | {"17": [(1, 2, 5, 6)]}
    with pytest.raises(PneumoError, match=r"a\.xlsx line 9: the label is '2'"):
        read_boxes(create_workbook(data=[*rows, ["ab", None, None, None, None, 2]]), "a.xlsx")
    with pytest.raises(PneumoError, match="several worksheets: train, test"):
        read_boxes(create_workbook(train=rows, test=rows), "a.xlsx")
    with pytest.raises(PneumoError, match="cannot be read as a workbook"):
        read_boxes(content[:-100], "a.xlsx")
    with pytest.raises(PneumoError, match="is empty"):
        read_boxes(create_workbook(), "a.xlsx")


def test_a_merged_cell_applies_to_each_row(read_labels, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [[], ["id", "label", "person"], ["000123", 1, 7], ["1e5", 0], ["ab", 0]]:
        workbook.active.append([None, *row])
    workbook.active.merge_cells("D3:D4")
    workbook.save(tmp_path / "merged.xlsx")
    dataset = read_labels((tmp_path / "merged.xlsx").read_bytes(), "a.xlsx")
    assert [image.patient for image in dataset.images] == [1, 1, None]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_another_encoding_is_refused_with_the_remedy(read_labels, encoding):
    title = "Caf\u00e9\n" if encoding == "cp1252" else ""
    with pytest.raises(PneumoError, match=r'not UTF-8 text. Save it as "CSV UTF-8"'):
        read_labels((title + LABELS).encode(encoding))


def test_size_limits(read_labels, monkeypatch):
    with pytest.raises(PneumoError, match="over the limit of 2,000,000 rows"):
        read_labels(RSNA_HEADER + "\n" * (table_text.MAX_ROWS + 1))
    monkeypatch.setattr(table_text, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(PneumoError, match="decompresses to more than the limit of 1 MB"):
        read_labels(gzip.compress(b"a" * 2**21), "a.csv.gz")
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b"a" * 2**21)
    with pytest.raises(PneumoError, match="decompresses to more than the limit of 1 MB"):
        read_labels(stream.getvalue(), "a.xlsx")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (f"{RSNA_HEADER},x\nab,,,,,0,", {}, "two columns named 'x'"),
        (f"{RSNA_HEADER}\nab,1,5,2,3,4,1", {}, "line 2: 7 cells under a header of 6"),
        (f"{RSNA_HEADER}\n,,,,,0", {}, "line 2: patientId is empty"),
        (RSNA_HEADER, {}, "a header and no rows"),
        ("", {}, "no header with a column of image ids"),
        ("Scan,label\nab,1", {}, "it starts with 'Scan,label'"),
        ("image,L,T,R,B\nab,10,20,30,40", {}, "has no label, class or box columns"),
        ("image,x,y,w\nab,1,2,3", {}, "has no column for height"),
        (LABELS, {"columns": {"view": "Projection"}}, "--columns names 'Projection'"),
        (LABELS, {"columns": {"race": "x"}}, "'race' is not a role"),
    ],
)
def test_malformed_tables_are_refused(read_labels, text, options, message):
    with pytest.raises(PneumoError, match=message):
        read_labels(text, **options)


def test_named_columns_apply_to_every_table(read_labels, read_boxes, write_table):
    metadata = "Scan;MRN;Projection;Gender;Age\n000123;a;ap;Male;51\n1e5;a;PA;F;\nab;;;;\n"
    text = "Scan,L,T,R,B\n000123.dcm,10.5,20,40.5,60.25\n000123.dcm,100,20,130,60\n1e5,,,,\nab,,,,"
    columns = {"id": "scan", "x": "L", "y": "T", "x_max": "R", "y_max": "B"}
    options = {
        "columns": columns | {"person": "MRN", "view": "Projection"},
        "metadata": write_table(metadata),
    }
    assert read_boxes(text, **options) == BOXES
    assert [(i.patient, i.view, i.sex, i.age) for i in read_labels(text, **options).images] == [
        (1, "AP", "M", 51),
        (1, "PA", "F", None),
        (None, None, None, None),
    ]


def test_id_outranks_patient_id(read_labels, create_files):
    create_files("1.png", "2.png", "3.png")
    images = read_labels("patient_id,id,label\n2,1,1\n3,2,0\n3,3,0").images
    assert [(i.id, i.label, i.patient) for i in images] == [
        ("1", True, 1),
        ("2", False, 2),
        ("3", False, 2),
    ]
    with pytest.raises(PneumoError, match="no file for 1 labelled image: 4"):
        read_labels("patient_id,id,label\n2,1,1\n3,2,0\n1,4,0")


def test_a_row_number_is_not_the_image_id(read_labels):
    images = read_labels("id,patientId,label\n1,ab,1\n2,1e5,0").images
    assert [(i.id, i.label, i.patient) for i in images] == [
        ("1e5", False, None),
        ("ab", True, None),
    ]
