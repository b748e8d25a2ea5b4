"""The decode stage on real Dask workers, and through `build`."""

import hashlib
import json
import zipfile

import imagecodecs
import numpy as np
import pytest
from fixtures import create_dicom, load_images_with_zarr, save_dicom, write_labels
from image_fixtures import RAMP_8_BIT, create_noise, encode_dicom, set_compressed_frame
from PIL import Image
from pydicom import uid

from catalog import PneumoError
from pneumoprep.cluster import Cluster
from pneumoprep.inputs.dataset import read_dataset
from pneumoprep.inputs.files import SourceFile
from pneumoprep.options import Labelling
from pneumoprep.stages.analysis_buffer import AnalysisBuffer
from pneumoprep.stages.decode import decode_images
from pneumoprep.stages.file_reports import describe_problems, reject_bad_files
from pneumoprep.stages.lungs import analyse_images
from pneumoprep.tasks import DecodeInput, DecodeOptions, inspect_files


@pytest.fixture
def decode(client, tmp_path):
    """Write files, decode them at 32 px, and return pixels and problems by id, and the result."""

    def decode_files(files, boxes=None, color=False):
        (source := tmp_path / "source").mkdir(exist_ok=True)
        for image_id, content in files.items():
            is_array = isinstance(content, np.ndarray)
            data = imagecodecs.png_encode(content) if is_array else encode_dicom(content)
            path = source / f"{image_id}.{'png' if is_array else 'dcm'}"
            if not path.exists() or path.read_bytes() != data:
                path.write_bytes(data)
        write_labels(source, {**{image_id: [] for image_id in files}, **(boxes or {})})
        images = read_dataset(source, Labelling()).images
        with Cluster(None, None, client, []) as cluster:
            result = decode_images(images, tmp_path / "staging", DecodeOptions(32, color), cluster)
        pixels = result.array.read_rows(np.arange(len(images)))
        by_id = {image.id: stored for image, stored in zip(images, pixels, strict=True)}
        return by_id, describe_problems(images, result.records), result

    return decode_files


def scale_to_8_bits(values, bits):
    return np.rint(255 * np.clip(values / (2**bits - 1), 0, 1))


def test_a_deeper_file_is_named_and_scaled_separately(decode, client):
    """It is decoded first, so the first estimate of the scale is wrong."""
    depths = {"a": 16, "b": 12, "c": 11, "d": 12, "e": 12}
    files = {name: create_noise(bits, seed) for seed, (name, bits) in enumerate(depths.items())}
    pixels, problems, result = decode(files)
    for name, values in files.items():
        assert np.array_equal(pixels[name], scale_to_8_bits(values, 16 if name == "a" else 12))
    assert not problems
    assert result.notes == [
        "1 image scaled separately, since the other 16-bit images fit 0 to 4095: a.png."
    ]
    with Cluster(None, None, client, []) as cluster:
        expected = analyse_images(AnalysisBuffer(result.array), cluster)
    assert np.array_equal(result.analyses.lungs, expected.lungs)


@pytest.mark.parametrize("limit", [{}, {"PixelPaddingRangeLimit": 60000}])
def test_declared_padding_is_left_out_of_the_scale(decode, limit):
    values = create_noise(12)
    values[:20] = 61000 if limit else 65535
    dataset = create_dicom(values)
    for keyword, value in {"PixelPaddingValue": 65535, **limit}.items():
        dataset.add_new(keyword, "US", value)
    pixels, problems, result = decode({"a": dataset, "b": dataset})
    assert np.array_equal(pixels["a"], scale_to_8_bits(values, 12))
    assert not problems and not result.notes


def test_hidden_pixels_never_change_the_contrast_of_visible_ones(decode):
    files = {name: create_noise(12, seed) for seed, name in enumerate("abcdef")}
    files["a"][:20] = 65535  # in its box
    files["b"][8:24, 8:24] = 65535  # under a sampled box
    files["c"][1:-1, 1:-1] = 0  # under a fixed square
    files["d"][1:-1, 1:-1] = 65535
    pixels, problems, result = decode(files, {"a": [(0, 0, 32, 20)]})
    for name, values in files.items():
        assert np.array_equal(pixels[name], scale_to_8_bits(values, 12)), name
    assert len(problems) == 1 and "d.png: most of its values" in problems[0]
    assert result.notes == [
        "1 image with over 1% of the pixels clipped by the shared grey scale: b.png."
    ]


def test_a_window_that_misses_the_pixels_is_bad_and_a_flat_image_is_named(decode):
    window = {"WindowCenter": 128, "WindowWidth": 256}
    _, problems, result = decode(
        {
            "missed": create_dicom(create_noise(12) + 1000, **window),
            "flat": create_dicom(np.full((32, 32), 100, np.uint16), **window),
            "normal": create_dicom(create_noise(8), **window),
        }
    )
    assert len(problems) == 1 and "missed.dcm: it renders blank" in problems[0]
    assert "WindowCenter 128, WindowWidth 256" in problems[0]
    assert result.notes == ["1 image blank or nearly blank: flat.dcm."]


def test_color_needs_its_option_and_keeps_the_channels(decode):
    rgb = np.random.default_rng(0).integers(0, 256, (50, 90, 3), np.uint8)
    files = {"grey": RAMP_8_BIT, **{f"rgb{index}": rgb for index in range(8)}}
    grey_pixels, problems, _ = decode(files)
    with pytest.raises(PneumoError, match=r"and 3 more in colour\nRepeat the command with --color"):
        reject_bad_files(problems)

    pixels, problems, _ = decode(files, color=True)
    expected = np.array(Image.fromarray(rgb).resize((32, 32), Image.Resampling.BILINEAR), int)
    assert not problems and np.abs(pixels["rgb0"] - expected).max() <= 1
    assert np.array_equal(pixels["grey"], np.dstack([grey_pixels["grey"]] * 3))


def test_staging_holds_nothing_derived_from_patient_ids_and_still_resumes(decode, tmp_path):
    def read_staging():
        files = sorted(path for path in (tmp_path / "staging").rglob("*") if path.is_file())
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}

    files = {
        name: create_dicom(RAMP_8_BIT, PatientID=f"MRN{name}", PatientAge="097Y") for name in "ab"
    }
    decode(files)
    staged = read_staging()
    records = decode(files)[2].records
    assert [record.header.patient_id for record in records] == ["MRNa", "MRNb"]
    assert read_staging() == staged

    (result_path,) = (tmp_path / "staging").glob("*/0.json")
    first, second = json.loads(result_path.read_bytes())["records"].values()
    assert first["header"] == second["header"] and first["header"]["age"] == 90
    assert {key for key in first if first[key] != second[key]} <= {"stamp", "checksum"}
    assert b"MRN" not in result_path.read_bytes()


def create_bad_files():
    noise = create_noise(8, side=64).astype(np.uint8)
    jpeg = bytes(imagecodecs.jpeg8_encode(noise))

    def encode_jpeg_dicom(frame, **fields):
        dataset = create_dicom(noise, **fields)
        return encode_dicom(set_compressed_frame(dataset, uid.JPEGBaseline8Bit, frame))

    return [
        ("multi-frame", encode_dicom(create_dicom(np.stack([noise] * 2)))),
        ("pixel data is cut short", encode_dicom(create_dicom(noise))[:2000]),
        ("the file is cut short", encode_jpeg_dicom(jpeg)[:2000]),
        ("compressed pixel data is cut short", encode_jpeg_dicom(jpeg[:2000])),
        ("premature end of data", encode_jpeg_dicom(jpeg[:2000] + b"\xff\xd9")),
        ("compressed pixel data is cut short", jpeg[:2000]),
        ("header says 64 x 80", encode_jpeg_dicom(jpeg, Rows=80)),
        ("limit is 50 million", encode_jpeg_dicom(jpeg, Rows=60000, Columns=60000)),
        ("cannot be decoded", bytes(imagecodecs.png_encode(noise))[:2000]),
        ("not a DICOM", b""),
        ("in colour", encode_dicom(create_dicom(np.dstack([noise, noise, noise.T]), "RGB"))),
    ]


def test_bad_files_are_named_with_their_causes(build, tmp_path):
    files = create_bad_files()
    for index, (_, data) in enumerate(files):
        (tmp_path / f"bad{index:02}.dcm").write_bytes(data)
    write_labels(tmp_path, {f"bad{index:02}": [] for index in range(len(files))})
    with pytest.raises(PneumoError, match="11 files cannot be used") as refusal:
        build(tmp_path, variants=[])
    lines = str(refusal.value).splitlines()[1:-1]
    for index, ((cause, _), line) in enumerate(zip(files, lines, strict=True)):
        assert f"bad{index:02}.dcm" in line and cause in line


def test_a_huge_zip_entry_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.dcm", b"")
    file = SourceFile(str(tmp_path / "a.zip"), "a.dcm", 2**33, "", is_zipped=True)
    (record,) = inspect_files([DecodeInput(file, [], None)], None)
    assert "limit for one file is 256 MB" in record.problem


def test_a_repair_uses_the_recorded_scales(build, tmp_path):
    depths = [12, 12, 11, 12, 12, 16]
    sources = {f"i{seed}": create_noise(bits, seed) for seed, bits in enumerate(depths)}
    for image_id, values in sources.items():
        save_dicom(create_dicom(values), tmp_path / f"{image_id}.dcm")
    write_labels(tmp_path, {image_id: [] for image_id in sources})
    study = build(tmp_path, size=32, variants=[])
    assert study.manifest.grey_scale == (0, 4095)
    (study.path / "original.zarr/image/c.0.0.0").unlink()
    build(tmp_path, study.path, size=32, variants=[])
    for image_id, stored in load_images_with_zarr(study.path, "original").items():
        expected = scale_to_8_bits(sources[image_id], 16 if image_id == "i5" else 12)
        assert np.array_equal(stored, expected)


def test_mixed_shapes_names_and_formats(build, tmp_path):
    def draw_image(seed):
        """A texture in the bottom rows keeps the images from being duplicates."""
        pixels = np.full((400, 600), 60, np.uint8)
        pixels[:40, -60:], pixels[200:280, 120:240] = 200, 255
        pixels[300:] = np.kron(create_noise(5, seed)[:4, :24], np.ones((25, 25)))
        return pixels

    save_dicom(create_dicom(draw_image(0)), tmp_path / "a")
    save_dicom(create_dicom(draw_image(1) * np.uint16(16), bits=12), tmp_path / "deep/er/b.DCM")
    tall = create_dicom(draw_image(2).repeat(2, axis=0), PatientAge="018M")
    save_dicom(tall, tmp_path / "c.dicom")
    save_dicom(create_dicom(255 - draw_image(3), "MONOCHROME1"), tmp_path / "1.2.3")
    Image.fromarray(draw_image(4)).save(tmp_path / "e.PNG")
    Image.fromarray(draw_image(5)).save(tmp_path / "f.jpg", quality=100)
    for name in ("._a.dcm", "__MACOSX/a.dcm", ".DS_Store", "DICOMDIR", "test_images/z.dcm"):
        save_dicom(create_dicom(draw_image(0)), tmp_path / name)
    boxes = {name: [(120, 200, 120, 80)] for name in ("a", "b", "1.2.3", "e", "f")}
    write_labels(tmp_path, {**boxes, "c": [(120, 400, 120, 160)]})

    study = build(tmp_path, size=100, variants=["random"], settings={"sampler": "joint"})
    images, masks = study.table("images"), study.table("masks")[["x0", "y0", "x1", "y1"]]
    assert study.manifest.unlabelled_count == 1
    assert masks.drop_duplicates().to_numpy().tolist() == [[19, 49, 41, 71]]
    assert images.set_index("image_id")["age"].dropna().to_dict() == {"c": 1.5}
    assert set(images["view"]) == {"unknown"}
    for name, image in load_images_with_zarr(study.path, "random").items():
        assert abs(int(image[2, -3]) - 200) <= 1 and image[15:].max() <= 62, name


def test_patient_ids_group_folds_and_are_not_stored(build, tmp_path):
    for index in range(12):
        fields = {"PatientID": f"MRN77{index // 3}", "PatientName": "Doe^Jane"}
        dataset = create_dicom(create_noise(8, index).astype(np.uint8), **fields)
        save_dicom(dataset, tmp_path / f"source/i{index}.dcm")
    source, path = tmp_path / "source", tmp_path / "study"
    write_labels(source, {f"i{index}": [] for index in range(12)})

    def assert_no_identifier_is_stored():
        stored = b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())
        unsalted_hash = hashlib.sha256(b'"MRN770"').hexdigest()[:16].encode()
        assert not any(text in stored for text in (b"MRN77", b"Doe", unsalted_hash))

    with pytest.raises(PneumoError, match=r"too few .*\(4\)"):
        build(source, path, folds=6, variants=[])
    assert_no_identifier_is_stored()
    folds = build(source, path, variants=[]).table("images").groupby("person")["fold"]
    assert folds.agg(["size", "nunique"]).to_numpy().tolist() == [[3, 1]] * 4
    assert_no_identifier_is_stored()
    by_image = build(source, folds=6, variants=[], settings={"fold_by": "image"})
    assert by_image.table("images")["fold"].value_counts().tolist() == [2] * 6
