"""Training loops on one device, in one run: python benchmarks/train.py [--device cuda].

It needs no network, weights or study. Each loop warms up in its own process, and then the loops
are timed one after another. On a GPU, `pneumotrain.run(experimental=True)` is then timed on a
synthetic study of RSNA's size. With --loaders, only the augmentation is timed, on one core.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import pneumoprep
import pneumotrain
from pneumotrain import augment
from pneumotrain.loaders import DeviceLoader
from pneumotrain.loop import FineTuneSettings, Trainer, TrainingSet
from pneumotrain.models import Normalize
from pneumotrain.network import Network
from pneumotrain.recipes import RECIPES
from pneumotrain.streams import isolate_steps

SIZE, SOURCE_SIZE, DISTINCT_IMAGE_COUNT, EPOCH_IMAGE_COUNT = 299, 1024, 64, 23_488
STUDY_IMAGE_COUNT, STUDY_JOB_COUNT = 26_105, 60
SETTINGS = FineTuneSettings(**RECIPES["paper"].settings)
BATCH_SIZE = SETTINGS.batch_size
NORMALIZATION = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
PEER = "timm-compiled"
CPU_LOOPS = ["paper", "timm", "ours"]
GPU_LOOPS = ["paper", "timm", PEER, "ours", "ours-compiled", "ours-experimental"]

_loops = []
"""In a subprocess, the generators that it advances. Each yields once for each step."""


def create_images(size):
    """Return smooth images with grain, whose PNG is about as large as a radiograph's."""
    rng = np.random.default_rng(0)
    for _ in range(DISTINCT_IMAGE_COUNT):
        coarse = Image.fromarray(rng.integers(0, 240, (16, 16), np.uint8))
        smooth = np.minimum(np.array(coarse.resize((SOURCE_SIZE, SOURCE_SIZE))), 249)
        yield Image.fromarray(smooth + rng.integers(0, 6, smooth.shape, np.uint8)).resize(
            (size, size)
        )


def iterate_file_batches(directory, size, worker_count):
    for index, image in enumerate(create_images(size)):
        (directory / str(index % 2)).mkdir(exist_ok=True, parents=True)
        image.save(directory / f"{index % 2}/{index}.png", compress_level=1)
    steps = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomVerticalFlip(),
        transforms.RandomResizedCrop(SIZE, (0.75, 1)),
        transforms.RandomRotation(45),
        transforms.ToTensor(),
        transforms.Normalize(*NORMALIZATION),
    ]
    yield from DataLoader(
        ImageFolder(directory, transforms.Compose(steps)),
        BATCH_SIZE,
        sampler=np.arange(EPOCH_IMAGE_COUNT) % DISTINCT_IMAGE_COUNT,
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=torch.cuda.is_available(),
    )


def run_peer_loop(model, batches, device, *, mixed_precision, compiled=False):
    layout = torch.channels_last if mixed_precision else torch.contiguous_format
    model.to(device, memory_format=layout)
    torch.backends.cudnn.benchmark = True
    optimizer = torch.optim.SGD(model.parameters(), 0.001, 0.9, weight_decay=0.001, fused=compiled)
    forward = torch.compile(model, mode="reduce-overhead") if compiled else model
    for images, labels in batches:
        optimizer.zero_grad()
        images = images.to(device, non_blocking=True, memory_format=layout)
        with torch.autocast(device.type, torch.bfloat16, mixed_precision and device.type == "cuda"):
            loss = functional.cross_entropy(forward(images), labels.to(device))
        loss.backward()
        optimizer.step()
        yield


def create_loader(device):
    return DeviceLoader(torch.from_numpy(np.stack(list(create_images(SIZE)))).to(device))


def run_our_loop(model, loader, device, **options):
    trainer = Trainer(Network(model, Normalize(*NORMALIZATION), device, **options), SETTINGS)
    rows = np.arange(EPOCH_IMAGE_COUNT) % DISTINCT_IMAGE_COUNT
    data = TrainingSet(loader, rows, rows % 2)
    for _ in trainer.train_epoch(data, SETTINGS.learning_rate, np.random.default_rng(0)):
        yield


def iterate_our_batches():
    loader, normalize = create_loader("cpu"), Normalize(*NORMALIZATION)
    rng = np.random.default_rng(0)
    while True:
        images = loader.images[rng.integers(DISTINCT_IMAGE_COUNT, size=BATCH_SIZE)]
        coefficients = augment.sample_coefficients(BATCH_SIZE, SIZE, rng)
        yield normalize(augment.warp_images(images, coefficients))


def create_loops(name, arguments, directory):
    device = torch.device(arguments.device)

    def create_model():
        return timm.create_model(arguments.model, num_classes=2)

    if name.startswith("ours"):
        loader = create_loader(device)
        options = {"compiled": name != "ours", "experimental": name == "ours-experimental"}
        return [
            isolate_steps(run_our_loop(create_model(), loader, device, **options), device)
            for _ in range(max(arguments.jobs))
        ]
    if name == PEER:
        inputs = torch.randn(8, BATCH_SIZE, SIZE, SIZE, 3, device=device).permute(0, 1, 4, 2, 3)
        batches = zip(cycle(inputs), cycle([torch.arange(BATCH_SIZE, device=device) % 2]))
        return [run_peer_loop(create_model(), batches, device, mixed_precision=True, compiled=True)]
    batches = iterate_file_batches(directory / name, SOURCE_SIZE if name == "paper" else SIZE, 8)
    return [run_peer_loop(create_model(), batches, device, mixed_precision=name != "paper")]


def warm_up_loops(name, arguments, directory):
    start_time = time.perf_counter()
    _loops.extend(create_loops(name, arguments, directory))
    for loop in _loops:
        measure_speed([loop], min(arguments.steps, 4))
    return time.perf_counter() - start_time


def time_loops(job_count, step_count):
    measure_speed(_loops[:job_count], step_count // 5)  # drains a file loader's prefetched batches
    return measure_speed(_loops[:job_count], step_count)


def measure_speed(loops, step_count):
    """Advance the loops in turn, and return the images per second of all together."""

    def read_clock():
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start_time = read_clock()
    for loop in islice(cycle(loops), step_count):
        next(loop)
    return step_count * BATCH_SIZE / (read_clock() - start_time)


def build_study(directory, image_count):
    """Build a study from tiny noise images: the speed of training depends only on its size."""
    source, rng = directory / "source", np.random.default_rng(0)
    source.mkdir()
    rows = ["patientId,x,y,width,height,Target"]
    for index in range(image_count):
        Image.fromarray(rng.integers(0, 256, (24, 24), np.uint8)).save(source / f"i{index}.png")
        rows.append(f"i{index},,,,,0" if index % 4 else f"i{index},8,8,6,6,1")
    (source / "labels.csv").write_text("\n".join(rows))
    pneumoprep.build(source, directory / "study", variants=["original"])


def time_real_jobs(arguments, directory):
    """Run five folds for two epochs and 10 test copies, and extrapolate to the paper's study."""
    weights, folds = directory / "weights.safetensors", range(5)
    save_file(timm.create_model(arguments.model).state_dict(), weights)
    start_time = time.perf_counter()
    runs = pneumotrain.run(
        directory / "study",
        directory / "runs",
        pneumotrain.Recipe(model=arguments.model, weights=weights, epochs=2, tta=10),
        folds=folds,
        compiled=True,
        experimental=True,
    )
    run_seconds = time.perf_counter() - start_time
    directories = [runs.path / f"original/fold-{fold}" for fold in folds]
    epochs = pd.concat(pd.read_csv(path / "history.csv").tail(1) for path in directories)

    def get_last_write_time(name):
        return max((path / name).stat().st_mtime for path in directories)

    test_seconds = get_last_write_time("predictions.csv") - get_last_write_time("history.csv")
    test_seconds *= SETTINGS.tta / runs.recipe.tta
    epoch_seconds = epochs["seconds"].max()
    test_count = SETTINGS.tta * (len(folds) * arguments.images - epochs["images"].sum())
    hours = (SETTINGS.epochs * epoch_seconds + test_seconds) * STUDY_JOB_COUNT / len(folds) / 3600
    print(
        f"pneumotrain.run, {len(folds)} jobs in {run_seconds:.0f} s: "
        f"training {epochs['images'].sum() / epoch_seconds:.1f} images/s, "
        f"data wait {epochs['waited'].sum() / epochs['seconds'].sum():.2%}, "
        f"testing {test_count / test_seconds:.0f} images/s; "
        f"{STUDY_JOB_COUNT} jobs of {SETTINGS.epochs} epochs would take {hours:.1f} hours; "
        f"GPU memory {torch.cuda.max_memory_reserved() / 1e9:.1f} GB"
    )


def time_loaders(directory):
    torch.set_num_threads(1)
    loaders = {
        "paper": iterate_file_batches(directory / "paper", SOURCE_SIZE, 0),
        "timm": iterate_file_batches(directory / "timm", SIZE, 0),
        "ours": iterate_our_batches(),
    }
    for name, loader in loaders.items():
        measure_speed([loader], 2)
        print(f"{name}: {measure_speed([loader], 20):.1f} images/s")


def time_training(arguments, directory):
    is_gpu = arguments.device == "cuda"
    print(torch.cuda.get_device_name() if is_gpu else "CPU", torch.__version__, flush=True)
    names = arguments.loops or (GPU_LOOPS if is_gpu else CPU_LOOPS)
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        # Kernels are chosen by timing, so only the peer's long compilation overlaps the others.
        futures = {}
        for name in sorted(names, key=lambda name: name != PEER):
            futures[name] = pools[name].submit(warm_up_loops, name, arguments, directory)
            if name != PEER:
                futures[name].result()
        if is_gpu:
            build_study(directory, arguments.images)
        wait(futures.values())
        speeds = {}
        for name in names:
            print(f"{name} (ready in {futures[name].result():.0f} s)")
            for job_count in arguments.jobs if name.startswith("ours") else [1]:
                speed = pools[name].submit(time_loops, job_count, arguments.steps).result()
                ratios = "".join(f", {speed / speeds[peer]:.2f} x {peer}" for peer in speeds)
                print(f"  {job_count} at once: {speed:.1f} images/s{ratios}", flush=True)
            if name in ("paper", PEER):
                speeds[name] = speed
            pools[name].shutdown()
    if is_gpu:
        time_real_jobs(arguments, directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--model", default="inception_v4")
    parser.add_argument("--loops", nargs="+", choices=GPU_LOOPS, help="peers first; default: all")
    parser.add_argument("--steps", type=int, help="timed steps: 120 on a GPU, 2 on a CPU")
    parser.add_argument("--jobs", type=int, nargs="+", help="jobs at once: 1 3 5 on a GPU")
    parser.add_argument("--images", type=int, default=STUDY_IMAGE_COUNT, help="in the study")
    parser.add_argument("--loaders", action="store_true")
    arguments = parser.parse_args()
    arguments.steps = arguments.steps or (120 if arguments.device == "cuda" else 2)
    arguments.jobs = arguments.jobs or ([1, 3, 5] if arguments.device == "cuda" else [1])
    with tempfile.TemporaryDirectory() as directory:
        if arguments.loaders:
            time_loaders(Path(directory))
        else:
            time_training(arguments, Path(directory))


if __name__ == "__main__":
    main()
