"""Matching image ids to files."""

import zipfile
from pathlib import Path

import pytest
from fixtures import RSNA_HEADER, run_command
from hypothesis import given
from hypothesis import strategies as st

from catalog import PneumoError
from pneumoprep.inputs.files import SourceFile, list_files, match_files, normalize_id


def match_paths(ids, paths, source="/data"):
    files = [SourceFile(source, path, 0, "") for path in paths]
    matched = match_files([normalize_id(name) for name in ids], files, Path(source))
    return [file.name for file in matched.values()]


@pytest.mark.parametrize(
    "prefix",
    ["", "images/", "images\\", "..\\..\\media\\upload\\4\\", "images/1/", "/mnt/x/", "C:\\x\\"],
)
def test_any_directories_may_precede_an_id(read_labels, create_files, prefix):
    create_files("images/a.png", "images/b.png")
    images = read_labels(f"path,label\n{prefix}a.png,1\n{prefix}B.PNG,0").images
    assert [(i.file.name, i.label) for i in images] == [
        ("images/a.png", True),
        ("images/b.png", False),
    ]
    assert all(image.file.name.endswith(f"{image.id}.png") for image in images)


@given(
    st.sets(st.tuples(*[st.sampled_from("abc")] * 3), min_size=1),
    st.lists(st.sampled_from(["..", "a", "mnt", "7"]), max_size=3),
)
def test_the_longest_suffix_identifies_each_file(components, prefix):
    paths = ["/".join(path) + ".png" for path in sorted(components)]
    assert match_paths(["/".join([*prefix, path]) for path in paths], paths) == paths


@pytest.mark.parametrize(
    ("ids", "paths", "source"),
    [
        (["train/1"], ["test/1.png"], "/data"),
        (["train/1"], ["1.png"], "/data/test"),
        (["patient2/view1"], ["patient3/view1.jpg"], "/data"),
        (["normal/1"], ["sick/1.png", "normal/2.png"], "/data"),
        (["x/1", "y/1"], ["1.png"], "/data"),
        (["x/1"], ["a/1.png", "b/1.png"], "/data"),
        (["123"], ["000123.dcm"], "/data"),
    ],
)
def test_an_id_never_takes_the_file_of_another_image(ids, paths, source):
    with pytest.raises(PneumoError, match=f"no file for {len(ids)} labelled image.?: {ids[0]}"):
        match_paths(ids, paths, source)


def test_the_error_names_a_file_in_another_directory():
    with pytest.raises(PneumoError, match=r"directories of train/1 do not identify test/1\.png"):
        match_paths(["train/1"], ["test/1.png"])


def test_ambiguous_ids_are_refused():
    with pytest.raises(PneumoError, match=r"more than one file for 1 id: ab\.dcm and ab\.png"):
        match_paths(["ab"], ["ab.dcm", "ab.png"])
    with pytest.raises(PneumoError, match="These ids name one file in /data: x/ab and ab"):
        match_paths(["ab", "x/ab"], ["x/ab.dcm"])


def test_every_image_extension_is_optional():
    paths = ["0.tif", "1.BMP", "2.webp", "3.tiff", "4.jpeg", "1.2.3"]
    assert match_paths(["0", "1", "2", "3", "4", "1.2.3"], paths) == paths
    assert match_paths(paths, paths) == paths


def test_unicode_composition_does_not_matter():
    assert match_paths(["Jos\u00e9"], ["Jose\u0301.dcm"]) == ["Jose\u0301.dcm"]


def test_a_zip_entry_outside_the_root_is_ignored(noise_source, source, tmp_path):
    with zipfile.ZipFile(source / "a.zip", "w") as archive:
        archive.writestr("../x.dcm", (noise_source / "i000.dcm").read_bytes())
        archive.writestr("labels.csv", f"{RSNA_HEADER}\n../x,1,1,5,5,1\n")
    stderr = run_command("pneumoprep", "build", "a.zip", "study", cwd=source, status=1)
    assert "no file for 1 labelled image" in stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "source"]


def test_listing_follows_links_once_and_skips_studies(source, create_files, tmp_path):
    create_files("a/1.png", "old/study.json", "old/2.png", "a/.3.png", "../outside/4.png")
    (source / "a/cycle").symlink_to(source)
    (source / "linked").symlink_to(tmp_path / "outside")
    assert [file.name for file in list_files(source)] == ["a/1.png", "linked/4.png"]
