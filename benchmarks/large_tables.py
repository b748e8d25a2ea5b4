"""Time and memory of a build from tables of NIH's and CheXpert's layout and row count.

    python benchmarks/large_tables.py [FRACTION ...]

The rows are synthetic and the images are 32 px of noise. Each fraction of the real row count is
built once (default: 0.25 and 1), so that the time per image shows whether growth is linear.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from timing import SCRIPTS_DIRECTORY, measure_command

IMAGE_SIDE = 32
FINDINGS = [
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
]


def draw_visits(row_count, rng):
    """Return each row's patient number and visit number, with about 3.5 visits per patient."""
    patients = pd.Series(np.cumsum(rng.random(row_count) < 1 / 3.5) + 1)
    return patients, patients.groupby(patients).cumcount()


def write_nih_table(source, row_count, rng):
    """Write the table, and return the paths of its images."""
    patients, visits = draw_visits(row_count, rng)
    names = [f"{p:08}_{v:03}.png" for p, v in zip(patients, visits, strict=True)]
    is_present = rng.random((row_count, len(FINDINGS))) < 0.05
    spacings = rng.choice([0.139, 0.143, 0.168, 0.171], row_count)
    table = {
        "Image Index": names,
        "Finding Labels": [
            "|".join(np.compress(row, FINDINGS)) or "No Finding" for row in is_present
        ],
        "Follow-up #": visits,
        "Patient ID": patients,
        "Patient Age": rng.integers(1, 95, row_count),
        "Patient Gender": rng.choice(["M", "F"], row_count),
        "View Position": rng.choice(["AP", "PA"], row_count),
        "OriginalImage[Width": rng.integers(2000, 3056, row_count),
        "Height]": rng.integers(2000, 3056, row_count),
        "OriginalImagePixelSpacing[x": spacings,
        "y]": spacings,
    }
    pd.DataFrame(table).to_csv(source / "Data_Entry_2017_v2020.csv", index=False)
    return [f"images_{index // 10_000:03}/images/{name}" for index, name in enumerate(names)]


def write_chexpert_table(source, row_count, rng):
    """Write the table, and return the paths of its images."""
    patients, visits = draw_visits(row_count, rng)
    is_lateral = rng.random(row_count) < 0.15
    planes = np.where(is_lateral, "Lateral", "Frontal")
    paths = [
        f"train/patient{patient:05}/study{visit + 1}/view1_{plane.lower()}.jpg"
        for patient, visit, plane in zip(patients, visits, planes, strict=True)
    ]
    table = {
        "Path": [f"CheXpert-v1.0-small/{path}" for path in paths],
        "Sex": rng.choice(["Male", "Female"], row_count),
        "Age": rng.integers(18, 91, row_count),
        "Frontal/Lateral": planes,
        "AP/PA": np.where(is_lateral, "", rng.choice(["AP", "PA"], row_count)),
    }
    for finding in ("No Finding", *FINDINGS):
        table[finding] = rng.choice(["1.0", "0.0", "-1.0", ""], row_count, p=[0.2, 0.1, 0.05, 0.65])
    pd.DataFrame(table).to_csv(source / "train.csv", index=False)
    return paths


def write_noise_images(source, paths, rng):
    for path in paths:
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (IMAGE_SIDE,) * 2, np.uint8)).save(source / path)


DATASETS = {"NIH": (write_nih_table, 112_120), "CheXpert": (write_chexpert_table, 223_414)}


def main():
    fractions = [float(argument) for argument in sys.argv[1:]] or [0.25, 1]
    for name, (write_table, full_row_count) in DATASETS.items():
        for fraction in fractions:
            row_count, rng = round(fraction * full_row_count), np.random.default_rng(0)
            with tempfile.TemporaryDirectory() as directory:
                source = Path(directory, "source")
                source.mkdir()
                write_noise_images(source, write_table(source, row_count, rng), rng)
                cost = measure_command(
                    *(SCRIPTS_DIRECTORY / "pneumoprep", "build", source, Path(directory, "study")),
                    *("--class", "Pneumonia", "--uncertain", "negative", "--size", IMAGE_SIDE),
                )
            milliseconds = 1000 * cost.cpu_seconds / row_count
            speed = f"{milliseconds:.2f} CPU ms/row"
            print(f"{name:<9}{row_count:>8,} rows {cost}   {speed}", flush=True)


if __name__ == "__main__":
    main()
