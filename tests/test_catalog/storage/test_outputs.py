"""No command replaces a file that the product did not write."""

import pytest
from fixtures import run_command

import catalog
from catalog import PneumoError
from catalog.storage.outputs import OutputWriter

WRITERS = {
    "boxes.csv": lambda study, path, **options: catalog.export(study, path.parent, **options),
    "sheet.png": catalog.show,
    "report.html": catalog.report,
}


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def study(noise_source, build):
    return build(noise_source, variants=["fixed-70"])


@pytest.mark.parametrize("name", WRITERS)
def test_only_own_unedited_output_is_replaced(name, study, tmp_path):
    write, path = WRITERS[name], tmp_path / name
    path.write_bytes(b"user data")
    with pytest.raises(PneumoError, match=rf"{name}: not written by .* --overwrite"):
        write(study, path)
    assert read_directory(tmp_path) == {name: b"user data"}

    write(study, path, overwrite=True)
    expected = read_directory(tmp_path)
    assert expected[name] != b"user data"
    write(study, path)
    assert read_directory(tmp_path) == expected

    path.write_bytes(expected[name] + b"edit")
    with pytest.raises(PneumoError, match="edited since"):
        write(study, path)
    assert path.read_bytes() == expected[name] + b"edit"


@pytest.mark.parametrize("name", WRITERS)
def test_url_is_refused(name, study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write = catalog.export if name.endswith(".csv") else WRITERS[name]
    with pytest.raises(PneumoError, match=f"s3://bucket/{name} is a URL"):
        write(study, f"s3://bucket/{name}")
    assert read_directory(tmp_path) == {}


def test_overwrite_option(study, tmp_path):
    (tmp_path / "images.csv").write_text("user data")
    arguments = "pneumocatalog", "export", study.path, "-o", tmp_path
    assert "pass --overwrite" in run_command(*arguments, status=1)
    run_command(*arguments, "--overwrite")
    assert (tmp_path / "images.csv").read_text().startswith("image_id,")


def test_own_output_is_replaced_by_other_content_after_a_move(tmp_path):
    OutputWriter.open(tmp_path / "a", ["x/y\n.csv"], False).write("x/y\n.csv", b"1")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert (
        OutputWriter.open(moved, ["x/y\n.csv"], False).write("x/y\n.csv", b"2").read_bytes() == b"2"
    )


def test_renamed_copy_of_own_output_is_kept(tmp_path):
    OutputWriter.open(tmp_path, ["a.csv"], False).write("a.csv", b"1").rename(tmp_path / "b.csv")
    with pytest.raises(PneumoError, match=r"Refusing to replace .*b\.csv"):
        OutputWriter.open(tmp_path, ["b.csv"], False)


def test_symbolic_link_is_kept_and_never_written_through(tmp_path):
    (tmp_path / "source").write_bytes(b"user data")
    (tmp_path / "link").symlink_to("source")
    with pytest.raises(PneumoError, match="Refusing to replace"):
        OutputWriter.open(tmp_path, ["link"], False)
    OutputWriter.open(tmp_path, ["link"], True).write("link", b"output")
    assert (tmp_path / "source").read_bytes() == b"user data"


@pytest.mark.parametrize(
    ("name", "message"), [("directory", "is not a file"), ("file/a/b", "file exists and is not a")]
)
def test_overwrite_changes_no_file_type(name, message, tmp_path):
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(PneumoError, match=message):
        OutputWriter.open(tmp_path, [name], True)
