"""Accuracy of the lung segmenter: python benchmarks/segmenter.py STUDY MASKS.

MASKS holds a reference lung mask, <image_id>.png, for some images of STUDY.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from catalog import Study
from catalog.geometry import compute_areas, scale_outward, to_stored
from catalog.lung_geometry import get_chest_flags
from pneumoprep.masks.lungs import compute_chest_rectangles, measure_lungs, segment_lungs


def resize_map(values, side):
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def fill_lung(image, mask):
    """Simulate a white-out: the right lung takes the median grey level of the mediastinum."""
    ys, xs = mask.nonzero()
    midline = (xs.min() + xs.max()) // 2
    grey_level = np.median(image[int(np.median(ys)) : ys.max(), midline - 5 : midline + 5])
    opacity = resize_map(resize_map(mask & (np.arange(len(mask)) < midline), 48), len(mask))
    return np.rint(image + opacity * (grey_level - image).clip(min=0)).astype(np.uint8)


def score_images(pixels, masks, source_sizes):
    size = pixels.shape[1]
    rectangles = scale_outward(compute_chest_rectangles(measure_lungs(pixels)), source_sizes)
    painted = to_stored(rectangles, source_sizes, size)
    rows = []
    for (x0, y0, x1, y1), mask, lung_map in zip(painted, masks, segment_lungs(pixels), strict=True):
        overlap = mask & (predicted := resize_map(lung_map, size) > 0.5)
        rows.append(
            {
                "99% hidden": mask[y0:y1, x0:x1].sum() >= 0.99 * mask.sum(),
                "recall": overlap.sum() / mask.sum(),
                "Dice": 2 * overlap.sum() / (mask.sum() + predicted.sum()),
            }
        )
    return pd.DataFrame(rows).assign(area=compute_areas(painted) / size**2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("masks", type=Path)
    arguments = parser.parse_args()
    study = Study.open(arguments.study)
    images, array = study.table("images"), study.open_store("original").images
    pixels = array.read_rows(np.arange(len(images)))
    start = time.process_time()
    is_chest = get_chest_flags(measure_lungs(pixels))
    print(f"{(time.process_time() - start) / len(pixels) * 1e3:.2f} ms of CPU for each image")
    print(f"{is_chest.sum():,} of {len(pixels):,} images are taken for frontal chests")

    paths = {path.stem: path for path in arguments.masks.glob("*.png")}
    images = images[images["image_id"].isin(paths)]
    if images.empty:
        return
    masks = [np.asarray(Image.open(paths[name]).convert("L")) for name in images["image_id"]]
    masks = [resize_map(mask > mask.max() / 2, study.size) > 0.5 for mask in masks]
    pixels, source_sizes = pixels[images.index], study.get_source_sizes(images)
    scores = score_images(pixels, masks, source_sizes)
    groups = {"all": scores, "positives": scores[images["label"].to_numpy() == 1]}
    boxes = study.table("boxes").eval("area = (x1 - x0) * (y1 - y0)").groupby("image_id")["area"]
    box_areas = images["image_id"].map(boxes.sum()).to_numpy(float) / source_sizes.prod(axis=1)
    groups["boxes over 15% of the image"] = scores[box_areas > 0.15]
    filled = np.stack(list(map(fill_lung, pixels, masks)))
    groups["simulated white-out"] = score_images(filled, masks, source_sizes)
    summary = {name: {"images": len(group), **group.mean()} for name, group in groups.items()}
    print(pd.DataFrame(summary).T.round(3).to_string())


if __name__ == "__main__":
    main()
