"""Other ways to write the six variants: python benchmarks/prep_peers.py PEER SOURCE OUT.

Each follows its libraries' own documentation. None fits a sampler, draws folds or writes tables:
a negative uses the boxes of a positive. `floor` only parses and decodes.
"""

import csv
import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

SIZE, CORES = 299, len(os.sched_getaffinity(0))
VARIANTS = ("original", "random", "random-combined", "standardized", "fixed-70", "fixed-90")


def read_inputs(source):
    boxes = {}
    with (source / "stage_2_train_labels.csv").open() as file:
        for name, x, y, width, height, target in itertools.islice(csv.reader(file), 1, None):
            image_boxes = boxes.setdefault(name, [])
            if target == "1":
                image_boxes.append(
                    [float(x), float(y), float(x) + float(width), float(y) + float(height)]
                )
    donor_boxes = itertools.cycle([image_boxes for image_boxes in boxes.values() if image_boxes])
    directory = source / "stage_2_train_images"
    return [
        (str(directory / f"{name}.dcm"), image_boxes or next(donor_boxes))
        for name, image_boxes in boxes.items()
    ]


def paint_variants(image, boxes):
    boxes = np.array(boxes)
    bounding_box = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    centre = (bounding_box[:2] + bounding_box[2:]) / 2
    square = np.concatenate([centre - 428, centre + 428])
    painted = []
    for rectangles in (
        [],
        boxes,
        [bounding_box],
        [square],
        [[84, 84, 940, 940]],
        [[26, 26, 998, 998]],
    ):
        painted.append(image.copy())
        for rectangle in rectangles:
            x0, y0, x1, y1 = np.clip(np.array(rectangle) * SIZE / 1024, 0, SIZE).astype(int)
            painted[-1][y0:y1, x0:x1] = 0
    return np.stack(painted)


def decode_only(item):
    import imagecodecs
    import pydicom

    frame = pydicom.encaps.get_frame(pydicom.dcmread(item[0]).PixelData, 0, number_of_frames=1)
    imagecodecs.jpeg8_decode(frame)


def run_floor(items, output_directory):
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(decode_only, items, chunksize=64))


def write_pngs(item, output_directory):
    import cv2
    from pydicom.pixels import pixel_array

    cv2.setNumThreads(1)
    pixels = pixel_array(item[0], decoding_plugin="pillow")
    image = cv2.resize(pixels, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    for name, painted in zip(VARIANTS, paint_variants(image, item[1]), strict=True):
        cv2.imwrite(f"{output_directory}/{name}/{Path(item[0]).stem}.png", painted)


def run_script(items, output_directory):
    for name in VARIANTS:
        (output_directory / name).mkdir(parents=True)
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(write_pngs, items, itertools.repeat(output_directory), chunksize=64))


def create_zarr_arrays(count, output_directory):
    import zarr

    layout = {"shape": (count, SIZE, SIZE), "chunks": (64, SIZE, SIZE), "dtype": "uint8"}
    return [zarr.create_array(output_directory / f"{name}.zarr", **layout) for name in VARIANTS]


def run_monai(items, output_directory):
    from monai.data import DataLoader, Dataset
    from monai.transforms import Compose, LoadImage, Resize

    load = LoadImage(reader="PydicomReader", ensure_channel_first=True, swap_ij=False)
    steps = Compose([load, Resize((SIZE, SIZE), mode="area")])

    def prepare_item(item):
        return paint_variants(
            steps(item["file"])[0].numpy().round().astype(np.uint8), item["boxes"]
        )

    data = Dataset([{"file": file, "boxes": boxes} for file, boxes in items], prepare_item)
    arrays = create_zarr_arrays(len(items), output_directory)
    for batch_index, batch in enumerate(DataLoader(data, CORES, batch_size=64)):
        for variant_index, array in enumerate(arrays):
            array[64 * batch_index : 64 * batch_index + len(batch)] = batch[
                :, variant_index
            ].numpy()


def prepare_block(items):
    import pydicom
    from skimage.transform import resize

    def prepare_item(file, boxes):
        pixels = pydicom.dcmread(file).pixel_array
        image = resize(pixels, (SIZE, SIZE), anti_aliasing=True, preserve_range=True)
        return paint_variants(image.round().astype(np.uint8), boxes)

    return np.stack([prepare_item(*item) for item in items])


def run_dask(items, output_directory):
    import dask.array as da
    from dask import delayed
    from distributed import Client

    blocks = [items[start : start + 64] for start in range(0, len(items), 64)]
    read = delayed(prepare_block)
    all_variants = da.concatenate(
        [da.from_delayed(read(block), (len(block), 6, SIZE, SIZE), np.uint8) for block in blocks]
    )
    with Client(n_workers=CORES, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        da.store(
            [all_variants[:, n] for n in range(6)],
            create_zarr_arrays(len(items), output_directory),
            lock=False,
        )


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # the fastest, and MONAI's transform is a closure
    peer, source, output_directory = sys.argv[1:]
    peers = {"floor": run_floor, "script": run_script, "monai": run_monai, "dask": run_dask}
    peers[peer](read_inputs(Path(source)), Path(output_directory))
