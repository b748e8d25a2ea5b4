"""Layouts with one label for each image, and NIH's partial box table."""

import shutil

import pandas as pd
import pytest

from catalog import PneumoError
from pneumoprep import Labelling
from pneumoprep.inputs.dataset import read_dataset
from pneumoprep.inputs.splits import require_usable_split

CHEXPERT_ROWS = {
    "train/patient00001/study1/view1_frontal": "Female,68,Frontal,AP,1.0,,",
    "train/patient00002/study1/view1_frontal": "Male,87,Frontal,PA,,1.0,1.0",
    "train/patient00002/study1/view2_lateral": "Male,87,Lateral,,,1.0,-1.0",
    "train/patient00002/study2/view1_frontal": "Male,88,Frontal,AP,,-1.0,0.0",
    "train/patient00003/study1/view1_frontal": "Unknown,41,Frontal,AP,,0.0,1.0",
}
CHEXPERT = "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Pneumonia,Support Devices\n" + "".join(
    f"CheXpert-v1.0-small/{path}.jpg,{row}\n" for path, row in CHEXPERT_ROWS.items()
)


def get_labels(dataset):
    assert not any(image.boxes for image in dataset.images)
    return {image.id: int(image.label) for image in dataset.images}


def list_groups(groups_by_id):
    series = pd.Series(groups_by_id)
    return sorted(sorted(ids) for ids in series.groupby(series).groups.values())


@pytest.mark.parametrize(
    ("text", "target_class"),
    [
        ("image,label\na,1\nb,0\nc,0", None),
        ("image,target,width,height\na,True,5,5\nb,False,6,5\nc,False,5,5", None),
        ("image,label\na,2\nb,0\nc,1", "2"),
        ("image,label\na,pneumonia\nb,normal\nc,Normal", None),
        ("image,dx\na,mel\nb,nv\nc,melanocytic", "MEL"),
        ("image,dx,label\na,mel,1\nb,nv,0\nc,bcc,1", "mel"),
        ("image,Finding Labels\na,Infiltration|Pneumonia\nb,No Finding\nc,Mass", "Pneumonia"),
        ("image,labels\na,\"['mass', 'edema']\"\nb,['mass']\nc,none", "edema"),
        ("image,class\na,Mass\na,Edema\nb,Mass\nc,Normal", "Edema"),
        ("image,class,label\na,Mass,0\na,Edema,1\nb,Mass,1\nb,Edema,0\nc,Mass,0", "Edema"),
        ("image,MEL,NV\na,1.0,0.0\nb,0.0,1.0\nc,,1.0", "mel"),
    ],
)
def test_tables_without_boxes(read_labels, create_files, text, target_class):
    create_files("a.png", "b.png", "c.png")
    assert get_labels(read_labels(text, target_class=target_class)) == {"a": 1, "b": 0, "c": 0}


@pytest.mark.parametrize(
    ("text", "target_class", "message"),
    [
        ("image,dx\na,mel\nb,nv", None, "--class. The classes are: mel, nv"),
        ("image,dx\na,mel\nb,nv", "bcc", "no class 'bcc'. Their classes are: mel, nv"),
        ("image,Edema,Mass\na,1,0\nb,0,1", "Odema", "no class 'Odema'.*--class: Edema, Mass"),
        ("image,Edema,Mass\na,1,0\nb,0,1", None, "no label column.*--class: Edema, Mass"),
        ("image,Edema\na,1\nb,0.4", "Edema", "line 3: Edema is '0.4'"),
        ("image,label\na,1\nb,", None, "line 3: the label is ''"),
        ("image,label\na,1\nb,0\nb,2", None, "line 4: the label is '2'.*give --class"),
        ("image,label\na,1\nb,0\na,0", None, "line 4: a has a different label on an earlier line"),
        ("image,label\na,-1\nb,-1", None, "no usable image.*2 images with an uncertain label"),
    ],
)
def test_invalid_labels_are_refused(read_labels, create_files, text, target_class, message):
    create_files("a.png", "b.png")
    with pytest.raises(PneumoError, match=message):
        read_labels(text, target_class=target_class)


def test_an_empty_class_is_uncertain(read_labels, create_files):
    create_files("a.png", "b.png", "c.png")
    dataset = read_labels("image,dx\na,mel\nb,nv\nc,", target_class="mel")
    assert get_labels(dataset) == {"a": 1, "b": 0}
    assert dataset.notes[0].startswith("Left out 1 image with an uncertain label")


@pytest.mark.parametrize(
    ("uncertain", "labels", "note"),
    [
        ("drop", [0, 1, 1, 0], "Left out 1 image with an uncertain label."),
        ("positive", [0, 1, 1, 1, 0], "Counted 1 image with an uncertain label as positive."),
        ("negative", [0, 1, 1, 0, 0], "Counted 1 image with an uncertain label as negative."),
    ],
)
def test_chexpert_uncertain_labels(read_labels, create_files, uncertain, labels, note):
    create_files(*(f"{path}.jpg" for path in CHEXPERT_ROWS))
    dataset = read_labels(CHEXPERT, target_class="Pneumonia", uncertain=uncertain)
    assert list(get_labels(dataset).values()) == labels
    assert dataset.notes[0].startswith(note)
    assert dataset.unlabelled_count == 0


@pytest.mark.parametrize("prefix", ["", "CheXpert-v1.0-small/"])
def test_chexpert_metadata(source, create_files, prefix):
    create_files(*(f"{prefix}{path}.jpg" for path in CHEXPERT_ROWS))
    (source / prefix / "train.csv").write_text(CHEXPERT)
    dataset = read_dataset(source, Labelling(target_class="pneumonia", uncertain="negative"))
    assert [(i.patient, i.view, i.sex, i.age, i.kind) for i in dataset.images] == [
        (1, "AP", "F", 68, "normal"),
        (2, "PA", "M", 87, "positive"),
        (2, "lateral", "M", 87, "positive"),
        (2, "AP", "M", 88, "not-normal"),
        (3, "AP", None, 41, "not-normal"),
    ]
    assert list(dataset.extra_columns) == ["Frontal/Lateral", "Support Devices"]
    assert dataset.extra_columns["Support Devices"].fillna(-9).tolist() == [0, 1, -9, 0, 1]


def test_nih_findings(shared, source, create_files):
    path = shutil.copy(shared / "tables/Data_Entry_2017_v2020.csv", source)
    expected = pd.read_csv(path, index_col="Image Index")
    create_files(*(f"images_001/images/{name}" for name in expected.index))
    expected = expected.rename(index=lambda name: name.removesuffix(".png")).sort_index()
    dataset = read_dataset(source, Labelling(target_class="Pneumonia"))
    findings = expected["Finding Labels"].str.get_dummies("|")
    assert get_labels(dataset) == findings["Pneumonia"].to_dict()
    assert [image.kind == "normal" for image in dataset.images] == findings["No Finding"].tolist()
    assert [image.view for image in dataset.images] == expected["View Position"].tolist()
    patients = {image.id: image.patient for image in dataset.images}
    assert list_groups(patients) == list_groups(expected["Patient ID"])
    assert dataset.extra_columns["OriginalImage Height"].tolist() == expected["Height]"].tolist()
    assert dataset.extra_columns.shape == (2000, 5)


def test_nih_boxes_of_another_class_do_not_make_a_negative(read_labels, write_table, create_files):
    names = [f"0000000{index // 2}_00{index % 2}.png" for index in range(4)]
    create_files(*names)
    boxes = "Image Index,Finding Label,Bbox [x,y,w,h],,,\n" + "".join(
        f"{name},{finding},20.25,40.5,15.5,23.25\n"
        for name, finding in zip(names, ["Pneumonia", "Mass", "Mass", "Mass"], strict=True)
    )
    dataset = read_labels(boxes, target_class="Pneumonia")
    assert [image.boxes[0].pixel_corners for image in dataset.images] == [(20, 40, 36, 64)]
    assert dataset.notes[0].startswith("Left out 3 images with an uncertain label")
    with pytest.raises(PneumoError, match="positive without a box"):
        read_labels(boxes, target_class="Pneumonia", uncertain="positive")

    findings = f"{names[0]},Pneumonia,AP\n{names[1]},Mass,PA\n{names[2]},Mass|Pneumonia,AP\n"
    write_table(f"Image Index,Finding Labels,View Position\n{findings}", "Data_Entry_2017.csv")
    dataset = read_labels(boxes, target_class="Pneumonia")
    assert [(i.file.name, i.label, i.patient, i.view) for i in dataset.images] == [
        (names[0], True, 1, "AP"),
        (names[1], False, 1, "PA"),
    ]
    assert "Left out 1 positive with boxes only for other classes." in dataset.notes


def test_ham10000_finds_its_table_beside_the_images(shared):
    expected = pd.read_csv(shared / "ham10000/HAM10000_metadata.csv", index_col="image_id")
    dataset = read_dataset(shared / "ham10000/images", Labelling(target_class="mel"))
    assert get_labels(dataset) == (expected["dx"] == "mel").astype(int).to_dict()
    lesions = {image.id: image.patient for image in dataset.images}
    assert list_groups(lesions) == list_groups(expected["lesion_id"])
    assert list(dataset.extra_columns) == ["dx_type", "localization"]
    assert dataset.extra_columns["dx_type"].to_dict() == expected["dx_type"].to_dict()


@pytest.mark.parametrize("directory", ["kermany/images", "kermany"])
def test_kermany_class_directories(shared, directory):
    dataset = read_dataset(shared / directory, Labelling(target_class="PNEUMONIA"))
    assert {i.file.basename: (i.split, i.label) for i in dataset.images} == {
        path.name: (path.parts[-3], path.parts[-2] == "PNEUMONIA")
        for path in shared.glob("kermany/images/*/*/*")
    }
    patients = {image.id.rpartition("/")[2]: image.patient for image in dataset.images}
    expected = pd.read_csv(shared / "kermany/people.csv", index_col="id")["person"]
    assert list_groups(patients) == list_groups(expected)


@pytest.mark.parametrize(
    ("paths", "target_class", "expected"),
    [
        (["NORMAL/a.png", "TB/b.png", "notes.txt", "c.png"], None, {"a": 0, "b": 1}),
        (["0/a.png", "1/b.png"], None, {"a": 0, "b": 1}),
        (["x/train/ok/a.png", "x/test/tb/p1/b.png", "y/c.png"], "TB", {"a": 0, "b": 1}),
        (["ok/images/a.png", "tb/images/b.png", "tb/masks/b_m.png"], "tb", {"a": 0, "b": 1}),
        (["ok/1.png", "tb/1.png"], "tb", {"ok/1": 0, "tb/1": 1}),
    ],
)
def test_class_directories(source, create_files, paths, target_class, expected):
    create_files(*paths)
    assert get_labels(read_dataset(source, Labelling(target_class=target_class))) == expected


def test_class_directories_outrank_a_table_outside_the_source(source, create_files, write_table):
    create_files("ok/a.png", "tb/b.png")
    write_table("image,label\nz,1", "labels.csv")
    assert get_labels(read_dataset(source, Labelling(target_class="tb"))) == {"a": 0, "b": 1}


def test_sources_without_usable_classes_are_refused(source, create_files):
    create_files("train/tb/a.png")
    with pytest.raises(PneumoError, match="no class directories, and no label table"):
        read_dataset(source, Labelling(target_class="tb"))
    create_files("train/ok/b.png")
    with pytest.raises(PneumoError, match=r"no class 'covid'. Their classes are: ok, tb"):
        read_dataset(source, Labelling(target_class="covid"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("Train val TEST test", ["train", "train", "test", "test"]),
        ("training train valid valid", ["train", "train", "test", "test"]),
        ("train train test holdout", ["train", "train", "test", None]),
    ],
)
def test_split_column(read_labels, create_files, values, expected):
    create_files(*(f"train/{index}.png" for index in range(4)))
    rows = [f"{index},{index % 2},{value}" for index, value in enumerate(values.split())]
    images = read_labels("\n".join(["image,label,split", *rows])).images
    assert [image.split for image in images] == expected


def test_a_split_needs_every_image_and_both_classes(source, create_files):
    def check_split():
        require_usable_split(read_dataset(source, Labelling(target_class="tb")).images)

    create_files("train/ok/a.png", "train/tb/b.png", "test/tb/c.png")
    with pytest.raises(PneumoError, match="The test split has 1 positive and 0 negatives"):
        check_split()
    create_files("test/ok/d.png")
    check_split()
    create_files("ok/e.png")
    with pytest.raises(PneumoError, match="found no split for 1 image: e"):
        check_split()
