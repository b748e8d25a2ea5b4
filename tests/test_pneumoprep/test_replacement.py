"""--overwrite: the old study survives until the new one is complete."""

import shutil
from pathlib import Path

import pytest
from fixtures import load_all_arrays, run_command

import catalog
import pneumoprep
from catalog import PneumoError
from pneumoprep import FollowUps


def read_files(directory):
    """Return the content of each file, except in the directory of a failed replacement."""
    paths = (path for path in directory.rglob("*") if ".replacement" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_only_the_old_studys_files_are_replaced(noise_source, noise_study_copy, build):
    (noise_study_copy / "notes.txt").write_text("mine")
    (noise_study_copy / "mine.zarr").mkdir()
    study = build(noise_source, noise_study_copy, size=20, variants=["fixed-70"], overwrite=True)
    stores = {path.name for path in noise_study_copy.glob("*.zarr")}
    assert stores == {"mine.zarr", "original.zarr", "fixed-70.zarr"}
    assert (noise_study_copy / "notes.txt").read_text() == "mine"
    assert [path.name for path in noise_study_copy.glob(".*")] == [".lock"]
    assert study.path == noise_study_copy and study.open_store("original").images.size == 20


@pytest.mark.parametrize("name", ["images.parquet", "study.json"])
def test_a_foreign_directory_is_never_replaced(noise_source, build, tmp_path, name):
    (tmp_path / name).write_text('{"title": "mine"}')
    with pytest.raises(PneumoError, match=r"is not a study|written by another program"):
        build(noise_source, tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_failed_replacement_loses_nothing(noise_source, noise_study_copy, build, tmp_path):
    expected = read_files(noise_study_copy)
    source = shutil.copytree(noise_source, tmp_path / "source")
    (source / "i007.dcm").write_text("<html>Not found</html>")
    with pytest.raises(PneumoError, match=r"i007\.dcm"):
        build(source, noise_study_copy, overwrite=True)
    with pytest.raises(PneumoError, match="has no mask for 300 images"):
        follow_ups = FollowUps(chest_masks=noise_study_copy)
        build(noise_source, noise_study_copy, follow_ups=follow_ups, overwrite=True)
    with pytest.raises(PneumoError, match="frontal chest"):
        build(noise_source, noise_study_copy, variants=["chest"], overwrite=True)
    with pytest.raises(PneumoError, match=r"absent\.json does not exist"):
        scheduler = tmp_path / "absent.json"
        pneumoprep.build(noise_source, noise_study_copy, scheduler=scheduler, overwrite=True)
    assert read_files(noise_study_copy) == expected

    build(noise_source, noise_study_copy, size=20, variants=["blank"], overwrite=True)
    assert catalog.verify(noise_study_copy).sound == {"original": 300, "blank": 300}


def test_an_interrupted_installation_is_finished_by_the_next_build(
    noise_source, noise_study_copy, build, monkeypatch
):
    options = {"size": 20, "variants": ["fixed-70"]}
    rename = Path.rename

    def fail_on_original(path, target):
        if path.name == "original.zarr":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", fail_on_original)
        build(noise_source, noise_study_copy, overwrite=True, **options)
    build(noise_source, noise_study_copy, **options)
    assert load_all_arrays(noise_study_copy) == load_all_arrays(build(noise_source, **options))


@pytest.mark.parametrize("content", [b"", bytes(512)], ids=["empty", "zeroed"])
def test_a_manifest_lost_in_a_power_cut_does_not_block_overwrite(
    noise_source, noise_study_copy, build, content
):
    (noise_study_copy / "study.json").write_bytes(content)
    with pytest.raises(PneumoError, match=r"study\.json is damaged.*--overwrite"):
        build(noise_source, noise_study_copy)
    build(noise_source, noise_study_copy, variants=["blank"], overwrite=True)
    assert str(catalog.verify(noise_study_copy)).count("agree") == 2
    assert catalog.verify(noise_study_copy).problems == []


def test_a_symlinked_store_is_repaired_in_place_and_never_deleted(
    noise_source, noise_study, noise_study_copy, build, tmp_path
):
    target = shutil.move(noise_study_copy / "random.zarr", tmp_path / "other-disk")
    (noise_study_copy / "random.zarr").symlink_to(target)
    (target / "image/c.1.0.0").unlink()
    (target / "label/c.0").unlink()
    build(noise_source, noise_study_copy)
    assert (noise_study_copy / "random.zarr").is_symlink()
    assert load_all_arrays(noise_study_copy) == load_all_arrays(noise_study)

    expected = read_files(target)
    build(noise_source, noise_study_copy, size=20, variants=["random"], overwrite=True)
    assert catalog.verify(noise_study_copy).problems == []
    assert read_files(target) == expected


def test_a_url_is_refused_by_name(noise_source, tmp_path):
    url = "s3://bucket/study"
    stderr = run_command("pneumoprep", "build", noise_source, url, status=1, cwd=tmp_path)
    assert f"{url} is a URL" in stderr
    assert not list(tmp_path.iterdir())
