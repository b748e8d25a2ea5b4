"""Grouping images by patient, from tables, paths, DICOM headers and duplicates."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog import PneumoError
from pneumoprep import Labelling
from pneumoprep.inputs.dataset import LabelledImage, read_dataset
from pneumoprep.inputs.files import SourceFile
from pneumoprep.inputs.patients import assign_patients

LABELS = "image,label\np1_a,1\np1_b,0\np2_a,1\nx,0\n"


def group_images(header_ids, table_patients=None, duplicate_groups=None, names=None):
    names = names or [f"image{index}" for index in range(len(header_ids))]
    images = [
        LabelledImage(name, SourceFile("", f"d/{name}.dcm", 0, ""), False, (), "unknown", patient)
        for name, patient in zip(names, table_patients or [None] * len(names), strict=True)
    ]
    patients = assign_patients(images, header_ids, duplicate_groups)
    return patients.numbers.tolist(), patients.is_known.tolist()


@pytest.fixture
def read_patients(read_labels, create_files):
    create_files("p1_a.png", "p1_b.png", "p2_a.png", "x.png")
    return lambda text=LABELS, **options: [i.patient for i in read_labels(text, **options).images]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "A", "B", "C"]), st.none() | st.integers(0, 4), st.integers(0, 15)
        ),
        max_size=10,
    )
)
def test_groups_are_the_transitive_closure_of_all_sources(rows):
    rows = [("Y", None, -1), ("Z", None, -2), *rows]
    indices = range(len(rows))
    linked = {
        (i, j)
        for i, j in itertools.product(indices, repeat=2)
        if any(a == b and a not in ("", None) for a, b in zip(rows[i], rows[j], strict=True))
    }
    for k, i, j in itertools.product(indices, repeat=3):
        if (i, k) in linked and (k, j) in linked:
            linked.add((i, j))
    numbers, is_known = group_images(*zip(*rows, strict=True))
    assert {(i, j) for i in indices for j in indices if numbers[i] == numbers[j]} == linked
    named = [j for j in indices if rows[j][:2] != ("", None)]
    assert is_known == [any((i, j) in linked for j in named) for i in indices]
    assert list(dict.fromkeys(numbers)) == list(range(max(numbers) + 1))


def test_a_partly_filled_table_does_not_switch_off_headers():
    numbers, is_known = group_images(["A", "A", "B", "C", ""], [None, None, 1, 1, None])
    assert (numbers, is_known) == ([0, 0, 1, 1, 2], [True, True, True, True, False])


def test_a_patient_id_that_repeats_the_file_name():
    names = [f"P{index}" for index in range(100)]
    assert group_images(names, names=names) == (list(range(100)), [False] * 100)
    numbers, is_known = group_images([*names, "P0"], names=[*names, "copy"])
    assert (numbers[-1], sum(is_known)) == (0, 2)
    assert group_images(["P0", "P0", "P1"], names=["P0", "P0_2", "P1"]) == ([0, 0, 1], [True] * 3)


@pytest.mark.parametrize(
    "placeholder",
    ["unknown", "ANONYMOUS", "Anonymized", "anon", "N/A", "XXXX", "???", "-1", "No ID"],
)
def test_a_placeholder_is_no_patient(read_patients, placeholder):
    assert group_images([placeholder, placeholder, "anon7", "anon7"]) == (
        [0, 1, 2, 2],
        [False, False, True, True],
    )
    text = f"image,label,person\np1_a,1,0\np1_b,0,0\np2_a,1,{placeholder}\nx,0,{placeholder}"
    assert read_patients(text) == [1, 1, None, None]


def test_a_constant_patient_id_that_the_tables_contradict_is_a_placeholder():
    assert group_images(["123456"] * 3, [1, 2, None]) == ([0, 1, 2], [True, True, False])
    assert group_images(["123456"] * 3) == ([0, 0, 0], [True] * 3)


def test_every_table_contributes(read_patients, write_table):
    labels = "image,label,patient\np1_a,1,7\np1_b,0,7\np2_a,1,\nx,0,"
    metadata = write_table("id,subject\np1_a,\np1_b,\np2_a,\nx,7")
    write_table("id,person\np1_b,k\np2_a,K", "people.csv")
    assert read_patients(labels, metadata=metadata) == [1, 1, 1, 2]
    people = write_table("id,person\np1_a,1\np1_b,\np2_a,\nx,1")
    assert read_patients(labels, people=people) == [1, 1, 1, 1]


def test_an_unrelated_people_table_outside_the_source_is_ignored(
    read_patients, write_table, source
):
    write_table("name,email\nRoe,roe@example.org", "people.csv")
    assert read_patients() == [None] * 4
    (source / "labels.csv").write_text(LABELS)
    (source / "people.csv").write_text("name,email\nRoe,roe@example.org")
    with pytest.raises(PneumoError, match=r"source/people\.csv has no header"):
        read_dataset(source, Labelling())


def test_a_people_option_must_list_every_image(read_patients, write_table):
    with pytest.raises(PneumoError, match="no row for 3 of the labelled images"):
        read_patients(people=write_table("id,person\nx,1"))
    with pytest.raises(PneumoError, match="has no person column"):
        read_patients(people=write_table("id,MRN\nx,1"))


def test_rsna_mapping(read_patients, write_table):
    nih_ids = {"p1_a": "05_000.png", "p1_b": "05_001.png", "p2_a": "06_000.png", "x": "05_002.png"}
    records = [{"subset_img_id": name, "img_id": nih_id} for name, nih_id in nih_ids.items()]
    assert read_patients(people=write_table(json.dumps(records), "map.json")) == [1, 1, 2, 1]
    with pytest.raises(PneumoError, match="is not RSNA's mapping"):
        read_patients(people=write_table("[{}]", "map.json"))


def test_a_patient_id_column_that_repeats_the_image_id(read_patients):
    assert read_patients("path,patientId,label\nd/p1_a.png,p1_a,1\nd/x.png,x,0") == [None, None]


def test_patient_pattern(read_patients):
    assert read_patients(patient_pattern=r"p(\d+)_\w") == [1, 1, 2, None]
    assert read_patients(patient_pattern=r"^p\d") == [1, 1, 2, None]
    with pytest.raises(PneumoError, match=r"matches no file's path, such as p1_a.png"):
        read_patients(patient_pattern="patient")
    with pytest.raises(PneumoError, match="is not a regular expression"):
        read_patients(patient_pattern="p(")
