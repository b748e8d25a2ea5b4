"""Errors of the duplicate finder: python benchmarks/duplicates.py STUDY.

Counts the images of STUDY that it joins, then adds altered copies and counts those that it finds.
"""

import argparse
import io
import time

import numpy as np
import pandas as pd
from PIL import Image

from catalog import Study
from pneumoprep.duplicates import compute_signatures, find_duplicate_groups
from pneumoprep.pixels.resize import resize_image

COPY_COUNT = 200


def encode_jpeg(image, quality):
    Image.fromarray(image).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def add_noise(image, sigma, rng):
    return np.rint(rng.normal(image, sigma)).clip(0, 255).astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    study = Study.open(parser.parse_args().study)
    images, array = study.table("images"), study.open_store("original").images
    signatures = np.vstack([compute_signatures(array.read_shard(i)) for i in array.shard_indices])
    groups = pd.Series(find_duplicate_groups(signatures))
    joined = images["image_id"][groups.duplicated(keep=False)].groupby(groups).agg(list).tolist()
    print(f"{len(images):,} images; {len(joined):,} groups of duplicates: {joined[:5]}")

    rng, originals = np.random.default_rng(0), array.read_rows(np.arange(len(images))[:COPY_COUNT])
    alterations = {
        "JPEG quality 75": lambda image: encode_jpeg(image, 75),
        "JPEG quality 30": lambda image: encode_jpeg(image, 30),
        "noise, SD 3": lambda image: add_noise(image, 3, rng),
        "noise, SD 10": lambda image: add_noise(image, 10, rng),
        "half resolution": lambda i: resize_image(resize_image(i, study.size // 2), study.size),
    }
    for name, alter in alterations.items():
        copies = compute_signatures(np.stack(list(map(alter, originals))))
        groups = find_duplicate_groups(np.vstack([signatures, copies]))
        print(f"{name}: {(groups[: len(copies)] == groups[len(images) :]).mean():.1%} found")

    for count in (2000, 8000, 32000):
        copies = np.stack([add_noise(originals[0], 3, rng) for _ in range(50)])
        repeated = compute_signatures(copies)[rng.integers(len(copies), size=count)]
        start = time.process_time()
        group_count = find_duplicate_groups(repeated).max() + 1
        print(f"{count:,} copies: {group_count} group, {time.process_time() - start:.2f} CPU s")


if __name__ == "__main__":
    main()
