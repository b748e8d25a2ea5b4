"""Corruption, interruptions and user errors around a build."""

import os
import shutil
import signal
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pytest
from fixtures import (
    create_dicom,
    flip_bit,
    load_all_arrays,
    load_images_with_zarr,
    run_command,
    save_dicom,
    start_command,
    wait_until,
    write_noise_dataset,
)
from msgspec import structs

import catalog
import pneumoprep
import pneumotrain
from catalog import PneumoError, Store
from catalog.storage.locks import lock_directory
from catalog.storage.manifests import write_group_manifest

CORRUPTIONS = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-40]),
    "flipped": flip_bit,
    "swapped": lambda file: shutil.copy(file.with_name("c.0.0.0"), file),
}


def get_shard_stamps(directory):
    """A shard keeps its inode and its mtime when it moves, and not when it is written again."""
    statuses = (file.stat() for file in directory.rglob("c.*.0.0"))
    return {(status.st_ino, status.st_mtime_ns) for status in statuses}


@pytest.mark.parametrize(
    ("variant", "corruption"),
    [("original", "deleted"), ("original", "swapped"), *product(["fixed-70"], CORRUPTIONS)],
)
def test_damage_is_refused_by_name_and_repaired(
    noise_source, noise_study, noise_study_copy, build, variant, corruption
):
    stamps_before = get_shard_stamps(noise_study_copy)
    CORRUPTIONS[corruption](noise_study_copy / f"{variant}.zarr/image/c.1.0.0")
    expected_message = rf"{variant}\.zarr is damaged.*c\.1\.0\.0"
    with pytest.raises(PneumoError, match=expected_message):
        catalog.verify(noise_study_copy).require_sound()
    with pytest.raises(PneumoError, match=expected_message):
        Store.open(noise_study_copy / f"{variant}.zarr").shard(1)
    with pytest.raises(PneumoError, match=expected_message):
        pneumotrain.run(noise_study_copy, noise_study_copy.parent / "runs", variants=[variant])
    build(noise_source, noise_study_copy)
    assert load_all_arrays(noise_study_copy) == load_all_arrays(noise_study.path)
    assert len(get_shard_stamps(noise_study_copy) - stamps_before) == 1
    assert catalog.verify(noise_study_copy).problems == []


@pytest.mark.parametrize(
    "file",
    [
        "images.parquet",
        "masks.parquet",
        "sampled.parquet",
        "lungs.parquet",
        "boxes.parquet",
        "random.zarr/label/c.0",
        "original.zarr/zarr.json",
    ],
)
def test_damaged_tables_and_columns_are_repaired(
    noise_source, noise_study, noise_study_copy, build, file
):
    (noise_study_copy / file).write_bytes((noise_study_copy / file).read_bytes()[:-9])
    assert file.split("/")[0] in run_command("pneumocatalog", "verify", noise_study_copy, status=1)
    build(noise_source, noise_study_copy)
    assert load_all_arrays(noise_study_copy) == load_all_arrays(noise_study.path)
    assert catalog.verify(noise_study_copy).problems == []


def test_verify_finds_wrong_pixels_under_valid_checksums(noise_study_copy):
    store = Store.open(noise_study_copy / "random.zarr")
    pixels = store.shard(0)
    pixels[5] = Store.open(noise_study_copy / "original.zarr").shard(0)[5]
    checksums = {**store.manifest.checksums, "image/c.0.0.0": store.images.write_shard(0, pixels)}
    write_group_manifest(store.path, structs.replace(store.manifest, checksums=checksums))
    (problem,) = catalog.verify(noise_study_copy).problems
    assert f"masks.parquet in 1 image: {store.read_columns()['image_id'][5]}" in problem


@pytest.fixture(scope="module")
def reference_build(tmp_path_factory, build):
    source = write_noise_dataset(tmp_path_factory.mktemp("long"), 700)
    return source, load_all_arrays(build(source, size=299).path)


def start_build(source, study, **options):
    arguments = "build", source, study, "--folds", 2, "--workers", 2
    return start_command("pneumoprep", *arguments, start_new_session=True, **options)


@pytest.mark.parametrize("trigger_pattern", [".decoding/*/0.json", "random.zarr/image/c.1.0.0"])
def test_a_killed_build_resumes(reference_build, build, tmp_path, trigger_pattern):
    source, expected = reference_build
    process = start_build(source, tmp_path)
    (trigger_path,) = wait_until(lambda: list(tmp_path.glob(trigger_pattern)))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    finished = get_shard_stamps(tmp_path)
    with pytest.raises(PneumoError, match="unfinished"):
        catalog.verify(tmp_path).require_sound()
    with pytest.raises(PneumoError):
        pneumotrain.run(tmp_path, tmp_path / "runs")
    build(source, tmp_path, size=299)
    assert load_all_arrays(tmp_path) == expected
    # Each of the two workers may have been between a staged shard and its note.
    assert len(finished - get_shard_stamps(tmp_path)) <= (
        2 if trigger_path.suffix == ".json" else 0
    )
    assert finished & get_shard_stamps(tmp_path)
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob(".decoding")]


def test_a_killed_worker_is_replaced_and_all_ports_are_loopback(reference_build, tmp_path):
    source, expected = reference_build
    process = start_build(source, tmp_path)
    wait_until(lambda: list(tmp_path.glob(".decoding/*/0.json")))
    parent = psutil.Process(process.pid)
    processes = [parent, *parent.children(recursive=True)]
    listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    next(p for p in processes if "spawn_main" in " ".join(p.cmdline())).kill()
    process.communicate()
    assert listening == {"127.0.0.1"}
    assert process.returncode == 0
    assert load_all_arrays(tmp_path) == expected


def test_ctrl_c_leaves_no_process(reference_build, tmp_path):
    process = start_build(
        reference_build[0],
        tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: list(tmp_path.glob(".decoding/*/0.json")))
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode != 0 and "Traceback" not in stderr
    _, alive = psutil.wait_procs(children, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def test_a_full_disk_is_named_and_the_build_resumes(reference_build, build, tmp_path):
    import resource

    def limit_file_size():  # a write past this fails part-way, as it does on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000))

    source, expected = reference_build
    process = start_build(source, tmp_path, preexec_fn=limit_file_size)
    _, stderr = process.communicate()
    assert process.returncode == 1 and "Free some space" in stderr and "Traceback" not in stderr
    build(source, tmp_path, size=299)
    assert load_all_arrays(tmp_path) == expected


def test_a_concurrent_build_is_refused(noise_source, noise_study_copy, build):
    with lock_directory(noise_study_copy):
        stderr = run_command(
            "pneumoprep", "build", noise_source, noise_study_copy, "--overwrite", status=1
        )
    assert "Another process is writing" in stderr
    assert catalog.verify(noise_study_copy).problems == []


def test_changed_settings_and_inputs_are_refused(noise_source, noise_study_copy, build, tmp_path):
    stamps_before, source = (
        get_shard_stamps(noise_study_copy),
        shutil.copytree(noise_source, tmp_path / "copy"),
    )
    (source / "i001.dcm").touch()
    build(source, noise_study_copy)
    with pytest.raises(PneumoError, match="seed was 0 and is now 1"):
        build(source, noise_study_copy, settings={"seed": 1})
    flip_bit(source / "i001.dcm")
    with pytest.raises(PneumoError, match=r"1 image file changed.*i001\.dcm"):
        build(source, noise_study_copy)
    (source / "labels.csv").write_text(
        (noise_source / "labels.csv").read_text().replace(",6,7", ",6,8")
    )
    with pytest.raises(PneumoError, match="the labels have changed"):
        build(source, noise_study_copy)
    assert get_shard_stamps(noise_study_copy) == stamps_before


def test_bad_files_are_listed_together_and_decoded_files_are_reused(
    noise_source, noise_study, build, tmp_path
):
    source = shutil.copytree(noise_source, tmp_path / "source")
    (source / "i007.dcm").write_bytes((noise_source / "i007.dcm").read_bytes()[:-100])
    (source / "i200.dcm").write_text("<html>Not found</html>")
    colour = np.random.default_rng(0).integers(0, 255, (24, 24, 3), np.uint8)
    save_dicom(create_dicom(colour, "RGB"), source / "i100.dcm")
    expected_message = (
        r"(?s)3 files.*i007\.dcm: .*cut short.*i200\.dcm: .*not a DICOM.*i100\.dcm: .*colour"
    )
    with pytest.raises(PneumoError, match=expected_message):
        build(source, tmp_path / "skipping")
    shutil.copytree(tmp_path / "skipping", tmp_path / "corrected")

    # A good file that is read again would now count as bad, so this shows that none is.
    status = (source / "i050.dcm").stat()
    (source / "i050.dcm").write_bytes(bytes(status.st_size))
    os.utime(source / "i050.dcm", ns=(status.st_atime_ns, status.st_mtime_ns))
    skipping_study = build(source, tmp_path / "skipping", skip_bad=True)
    assert skipping_study.manifest.skipped.keys() == {"i007", "i100", "i200"}
    kept, all_images = (
        load_images_with_zarr(skipping_study.path, "original"),
        load_images_with_zarr(noise_study.path, "original"),
    )
    assert list(kept) == [
        name for name in all_images if name not in skipping_study.manifest.skipped
    ]
    assert all(np.array_equal(kept[name], all_images[name]) for name in kept)
    assert catalog.verify(skipping_study.path).problems == []

    for name in skipping_study.manifest.skipped:
        shutil.copy(noise_source / f"{name}.dcm", source)
    assert load_all_arrays(build(source, tmp_path / "corrected").path) == load_all_arrays(
        noise_study.path
    )


def test_add_needs_no_source_and_equals_a_build(noise_source, noise_study, build, client, tmp_path):
    source = shutil.copytree(noise_source, tmp_path / "source")
    study = build(source, variants=["blank"]).path
    shutil.rmtree(source)
    pneumoprep.add(study, reversed(noise_study.variants), client=client)
    assert load_all_arrays(study) == load_all_arrays(noise_study.path)
    assert (study / "masks.parquet").read_bytes() == (
        noise_study.path / "masks.parquet"
    ).read_bytes()


def test_a_repeated_build_keeps_the_studys_sampler(noise_source, noise_study, build):
    assert noise_study.info.settings.sampler == "anatomy"
    study = build(noise_source, variants=[], settings={"sampler": "paper"})
    assert build(noise_source, study, variants=[]).info == study.info
    with pytest.raises(PneumoError, match="sampler was paper and is now anatomy"):
        build(noise_source, study, settings={"sampler": "anatomy"})


@pytest.mark.parametrize("option", ["blur", "chest_masks", "roi_masks", "roi_dilation"])
def test_an_option_without_its_variant_is_refused(noise_source, build, tmp_path, option):
    follow_ups = pneumoprep.FollowUps(**{option: tmp_path if "masks" in option else 2})
    with pytest.raises(PneumoError, match=f"--{option.replace('_', '-')} applies to"):
        build(noise_source, tmp_path / "study", variants=["blank"], follow_ups=follow_ups)
    assert not (tmp_path / "study").exists()


def test_zarrs_default_format_does_not_matter(noise_source, noise_study, tmp_path):
    arguments = "build", noise_source, tmp_path, "--size", 16, "--folds", 2, "--workers", 1
    run_command("pneumoprep", *arguments, env={**os.environ, "ZARR_DEFAULT_ZARR_FORMAT": "2"})
    assert load_all_arrays(tmp_path) == load_all_arrays(noise_study)


def test_shards_are_synced_before_their_store_is_complete(noise_study_copy, client, monkeypatch):
    synced_paths, fsync = [], os.fsync

    def record_fsync(descriptor):
        synced_paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    pneumoprep.add(noise_study_copy, ["fixed-50"], client=client)
    store = noise_study_copy / "fixed-50.zarr"
    *earlier_paths, temporary_manifest, directory = synced_paths
    assert temporary_manifest.name.startswith(".zarr.json") and directory == store
    assert {*store.glob("*/c.*"), store / "image"} <= set(earlier_paths)
