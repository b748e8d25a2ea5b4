"""Time and memory of a build at the size limits: python benchmarks/scale.py.

A few images of the largest size allowed, and then small ones, as many as RSNA's and ten times that.
"""

import tempfile
from pathlib import Path

import numpy as np
from encodings_3000 import ENCODERS, encode_dicom
from pydicom import uid
from timing import SCRIPTS_DIRECTORY, measure_command

RSNA_IMAGES = 26_684


def time_build(name, files, count, *options):
    """`files` are used in turn. A fifth of the images are positive, with one box."""
    rng, rows = np.random.default_rng(0), ["id,x,y,width,height"]
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "source")
        source.mkdir()
        for index in range(count):
            (source / f"{index}.dcm").write_bytes(files[index % len(files)])
            box = [""] * 4 if index % 5 else rng.integers(4, 14, 4).astype(str)
            rows.append(",".join([str(index), *box]))
        (source / "labels.csv").write_text("\n".join(rows))
        cost = measure_command(
            SCRIPTS_DIRECTORY / "pneumoprep", "build", source, Path(directory, "study"), *options
        )
    print(f"{f'{count:,} {name}':<36}{cost}", flush=True)


def create_pixels(side, rng):
    """Random tiles under noise. Noise alone would resize to a blank image, which is refused."""
    tiles = rng.integers(3600, size=(8, 8), dtype=np.uint16)
    noise = rng.integers(400, size=(side, side), dtype=np.uint16)
    return tiles.repeat(side // 8, axis=0).repeat(side // 8, axis=1) + noise


def main():
    rng = np.random.default_rng(0)
    files = [encode_dicom(create_pixels(7000, rng), syntax) for syntax in ENCODERS]
    time_build("of 7,000 px, in seven encodings", files, 14, "--folds", "2", "--variants", "random")
    files = [encode_dicom(create_pixels(32, rng), uid.JPEGLosslessSV1) for _ in range(1000)]
    for count in (RSNA_IMAGES, 10 * RSNA_IMAGES):
        time_build("of 32 px", files, count, "--size", "32")


if __name__ == "__main__":
    main()
