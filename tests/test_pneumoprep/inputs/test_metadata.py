"""View, sex, age and the other columns of label and metadata tables."""

import numpy as np
import pandas as pd
import pytest

from catalog import PneumoError
from pneumoprep.inputs.fields import parse_age, parse_view
from pneumoprep.inputs.metadata import read_metadata

IMAGE_COUNT = 40
IDS = [f"i{index:02}" for index in range(IMAGE_COUNT)]
LABELS = [index % 2 for index in range(IMAGE_COUNT)]


def repeat_values(*values):
    """Cycle through `values` in pairs of images, so that they are independent of the label."""
    return [values[index // 2 % len(values)] for index in range(IMAGE_COUNT)]


@pytest.fixture
def read_columns(read_labels, create_files):
    create_files(*(f"{image_id}.png" for image_id in IDS))

    def read_columns(values_by_name, **options):
        table = pd.DataFrame({"image": IDS, "label": LABELS, **values_by_name})
        return read_labels(table.to_csv(index=False), **options)

    return read_columns


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("AP", ["ap", "AP Supine", "AP Erect", "AP_horizontal", "A-P", "Antero-posterior"]),
        ("PA", ["pa", "POSTEROANTERIOR", "Chest PA", "posterior-anterior"]),
        ("lateral", ["L", "LL", "RL", "LATERAL", "lat", "Left lateral"]),
        ("MLO", ["mlo"]),
        ("APICAL", ["apical"]),
        ("PA AND LATERAL", ["PA and lateral"]),
        (None, ["", "UNKNOWN", "n/a"]),
    ],
)
def test_view_spellings(expected, spellings):
    assert {parse_view(text) for text in spellings} == {expected}


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (51, ["51", "051Y", "51.0", "51 years", "51 yrs", "51yo", "51-year-old", "51 y/o"]),
        (1.5, ["018M", "18 months", "1,5", "1y 6m", "1 year 6 months"]),
        (90, ["90+", ">89", "> 89", ">=90", "90 or older", "90+ years"]),
        (None, ["", "155", "-3", "40-49", "40 49", "60+", "adult", "51 kg", "1970-01-02"]),
    ],
)
def test_age_spellings(expected, spellings):
    assert {parse_age(text) for text in spellings} == {expected}


def test_unrecognised_values_are_reported(read_columns):
    dataset = read_columns({"age": ["adult", "155", "", "unknown", *range(36)]})
    assert [image.age for image in dataset.images] == [None] * 4 + list(range(36))
    (note,) = dataset.notes
    assert "'age' has 2 values not recognised as age: '155', 'adult'" in note


def test_a_column_that_does_not_fit_its_role(read_columns):
    races = repeat_values("Asian", "Black", "White", "Other")
    with pytest.raises(PneumoError, match="'race' has 30 values not recognised as sex: 'Asian"):
        read_columns({"race": races}, columns={"sex": "race"})
    dataset = read_columns({"sex": repeat_values(1, 2)})
    assert {image.sex for image in dataset.images} == {None}
    assert dataset.extra_columns["table_sex"].tolist() == repeat_values(1, 2)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("kVp", repeat_values("110", "1,5", "NA", "unknown"), repeat_values(110, 1.5, None, None)),
        (
            "dose",
            repeat_values("1,250.5", "\u22123", "1 200", "#DIV/0!"),
            repeat_values(1250.5, -3, 1200, None),
        ),
        ("disease duration", np.linspace(0.5, 9, IMAGE_COUNT), None),
        ("BMI", np.linspace(18, 40, IMAGE_COUNT), None),
        ("exposure", [index**2 for index in range(IMAGE_COUNT)], None),
        ("site_id", repeat_values("007", "012"), None),
        (
            "Hospital name",
            repeat_values("St Mary", "ST MARY", "x"),
            repeat_values("ST MARY", "ST MARY", "x"),
        ),
        ("device", repeat_values("None", "tube", ""), repeat_values("None", "tube", None)),
        ("age_at_scan", repeat_values(50, 97), repeat_values(50, 90)),
        ("../=<b>", repeat_values("a", "b"), None),
        ("site", ["AB"[label] for label in LABELS], None),
    ],
)
def test_other_columns_are_kept_and_typed(read_columns, name, values, expected):
    dataset = read_columns({name: values})
    expected = pd.Series(values if expected is None else expected, IDS, name=name)
    expected = expected.astype("float64" if pd.api.types.is_numeric_dtype(expected) else "str")
    pd.testing.assert_series_equal(dataset.extra_columns[name], expected)
    assert dataset.notes == []


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("StudyInstanceUID", [f"1.2.{index}" for index in range(IMAGE_COUNT)], "identifier"),
        ("study_id", [7 * index for index in range(IMAGE_COUNT)], "identifier"),
        ("row", range(IMAGE_COUNT), "identifier"),
        ("visit", [50_000_000 + 13 * index for index in range(IMAGE_COUNT)], "identifier"),
        ("PatientName", repeat_values("Doe^J", "Roe^R"), "identifier"),
        ("MRN", repeat_values(4471, 5120), "identifier"),
        ("acquired", repeat_values("2020-03-01", "2020-03-02"), "identifier"),
        ("history", [f"cough for {index} days" for index in range(IMAGE_COUNT)], "free text"),
        ("Comments", repeat_values("call Dr Roe", ""), "free text"),
        ("crp", ["<5", *range(IMAGE_COUNT - 1)], "numbers mixed with text such as '<5'"),
        (
            "cost",
            repeat_values("1,024", "980"),
            "',' in 1,024 could mark decimals or thousands",
        ),
        ("cost", repeat_values("1.024", "980"), "'.' in 1.024 could mark decimals or thousands"),
        ("type", [["benign", "malignant"][label] for label in LABELS], "restates the label"),
        ("sick", LABELS, "restates the label"),
        ("well", [["yes", "no"][label] for label in LABELS], "restates the label"),
        (
            "diagnosis",
            [["clear", "viral", "clear", "tb"][i % 4] for i in range(40)],
            "restates the label",
        ),
        ("severity", [["", "mild"][label] for label in LABELS], "restates the label"),
    ],
)
def test_unusable_columns_are_left_out_and_listed(read_columns, name, values, reason):
    dataset = read_columns({name: values})
    assert dataset.extra_columns.columns.empty
    assert dataset.notes == [f"Columns left out: {name!r} ({reason})."]


def test_columns_that_describe_a_box_are_left_out(read_labels, create_files):
    create_files("a.png", "b.png")
    dataset = read_labels("image,x,y,w,h,side,site\na,1,2,3,4,L,P\na,9,2,3,4,R,\nb,,,,,,Q")
    assert dataset.extra_columns.to_dict() == {"site": {"a": "P", "b": "Q"}}
    assert dataset.notes == ["Columns left out: 'side' (differs between the rows of one image)."]


def test_a_column_never_replaces_one_of_the_study(read_columns):
    dataset = read_columns({"height": repeat_values(170, 180), "fold": repeat_values(0, 1)})
    assert list(dataset.extra_columns) == ["table_height", "table_fold"]


def test_a_metadata_table_outranks_the_labels(read_columns, write_table):
    rows = [f"/mnt/scans/{image_id}.dcm,PA,new" for image_id in [*reversed(IDS), "other"]]
    metadata = write_table("\n".join(["path,view,site", *rows]))
    dataset = read_columns({"view": "AP", "site": "old", "ward": "ICU"}, metadata=metadata)
    assert {image.view for image in dataset.images} == {"PA"}
    assert dataset.extra_columns.drop_duplicates().to_dict("list") == {
        "site": ["new"],
        "ward": ["ICU"],
    }


def test_inconsistent_metadata_is_refused(read_labels, write_table, create_files):
    create_files("train/1.png", "test/1.png")
    labels = "path,label\ntrain/1,1\ntest/1,0"
    for text, message in {
        "id,view\ntrain/1,AP": "no row for 1 of the labelled images: test/1",
        "id,view\n1,AP": "line 2: 1 matches several images: test/1, train/1",
        "id,view\ntrain/1,AP\ntest/1,AP\ntest/1,PA": "line 4: the view of test/1 is 'PA' here",
        "id\ntrain/1\ntest/1": "no column besides the image id",
    }.items():
        with pytest.raises(PneumoError, match=message):
            read_labels(labels, metadata=write_table(text))


def test_read_metadata_follows_the_order_of_the_study(write_table):
    labels = pd.Series([1, 0, 0], ["c", "x/a", "B"])
    text = "file,Patient Age,site,person,target\nx/a.png,97,P,1,0\nb.png,5,,1,0\nc.png,,P,2,1\n"
    values, notes = read_metadata(write_table(text), labels)
    expected = pd.DataFrame({"age": [None, 90, 5], "site": ["P", "P", None]}, labels.index)
    pd.testing.assert_frame_equal(values, expected)
    assert notes == [
        "Columns left out: 'target' (restates the label).",
        "Left out the column 'person': a finished study's folds are fixed.",
    ]
    with pytest.raises(PneumoError, match=r"no usable column.*'name' .identifier"):
        read_metadata(write_table("id,name\na,x\nb,y\nc,z"), labels)
