"""One fold of the `paper` recipe: train with checkpoints, save the weights, and test."""

import math
import time
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.torch import save

from catalog.errors import PneumoError
from catalog.runs import CHECKPOINT_FILE, WEIGHTS_FILE
from catalog.runtime.logs import get_logger
from catalog.storage.atomic import write_atomically
from catalog.store import Store
from pneumotrain import capacity
from pneumotrain.checkpoints import Checkpointer, EpochRecord
from pneumotrain.classifier import Scores, Steps
from pneumotrain.inference import predict_batches
from pneumotrain.jobs import Job, RunContext, Split
from pneumotrain.loaders import BatchLoader, open_loader
from pneumotrain.loop import FineTuneSettings, Step, Trainer, TrainingSet
from pneumotrain.network import Network, create_network
from pneumotrain.settings import load_matching_state
from pneumotrain.streams import isolate_steps
from pneumotrain.weights import StateDict, load_tensors

logger = get_logger(__name__)

LOG_INTERVAL_SECONDS = 60


class FineTuneClassifier:
    """Implements `Classifier`. Concurrent jobs share one loader and one compilation."""

    def __init__(self, context: RunContext, device: torch.device) -> None:
        self._context, self._device = context, device
        self._settings = msgspec.convert(
            context.runs.recipe, FineTuneSettings, from_attributes=True
        )
        self._create_network = partial(
            create_network, context.runs.recipe, device, experimental=context.experimental
        )
        self._capacity: capacity.Capacity | None = None
        self._loaders: dict[str, BatchLoader] = {}
        self._active_job_count, self._max_job_count = 0, 1

    def score_fold(self, job: Job, store: Store, split: Split) -> Steps[Scores]:
        if self._capacity is None:
            self._capacity = self._prepare_device(job, store, split)
        if store.id not in self._loaders:
            self._loaders.clear()
            self._loaders[store.id] = open_loader(store, self._device)
            job_limit = self._context.get_job_limit(str(self._device))
            self._max_job_count = self._capacity.limit_job_count(job_limit)
        loader, is_compiled = self._loaders[store.id], self._capacity.is_compiled
        while self._active_job_count >= self._max_job_count:
            yield None
        self._context.raise_if_stopped()
        self._active_job_count += 1
        try:
            steps = self._train_and_test(job, loader, split, is_compiled)
            return (yield from isolate_steps(steps, self._device))
        finally:
            self._active_job_count -= 1

    def _prepare_device(self, job: Job, store: Store, split: Split) -> capacity.Capacity:
        if job.key.tested_on:
            return capacity.Capacity(is_compiled=False, job_bytes=None)
        image_shape, compiled = store.images.image_shape, self._context.compiled
        pass_count = capacity.count_passes(self._settings, job, split)
        if self._device.type == "cpu":
            seconds = capacity.measure_cpu_seconds_per_pass(self._create_network(), image_shape)
            logger.info(
                f"On this CPU the paper recipe will take about "
                f"{_format_duration(seconds * pass_count)} (h:mm:ss). "
                "--recipe probe asks the same question in minutes."
            )
        elif compiled is None:
            compiled = pass_count > capacity.COMPILE_THRESHOLD_PASSES
        return capacity.warm_up_device(
            self._create_network, self._settings, image_shape, bool(compiled)
        )

    @cached_property
    def _pretrained_state(self) -> StateDict:
        # Loading creates a model, which would advance the generator of the first job alone.
        with torch.random.fork_rng(devices=[]):
            return load_matching_state(self._context.runs.recipe, self._context.weights)

    def _create_rng(self, job: Job, epoch: int) -> np.random.Generator:
        """Epoch 0 seeds the new head and the test-time augmentation."""
        return np.random.default_rng([self._settings.seed, job.key.fold, epoch])

    def _train_and_test(
        self, job: Job, loader: BatchLoader, split: Split, is_compiled: bool
    ) -> Steps[Scores]:
        settings = self._settings
        directory = self._context.runs.get_job_directory(job.key.training_key)
        torch.manual_seed(int(self._create_rng(job, 0).integers(2**63)))
        network = self._create_network(is_compiled)
        if job.key.tested_on:
            network.model.load_state_dict(load_tensors(directory / WEIGHTS_FILE))
        else:
            if not _restore_weights(network, directory / WEIGHTS_FILE):
                yield from self._train(job, network, loader, split, directory)
                _save_weights(network, directory / WEIGHTS_FILE)
            (directory / CHECKPOINT_FILE).unlink(missing_ok=True)  # the weights are synced by now
        logger.info(f"{job.key}: testing {len(split.test_rows):,} images with --tta {settings.tta}")
        rng = self._create_rng(job, 0)
        batches = []
        for batch in predict_batches(
            network, loader, split.test_rows, settings.batch_size, settings.tta, rng
        ):
            self._context.raise_if_stopped()
            batches.append(batch)
            yield None
        return torch.cat(batches).cpu().numpy()

    def _train(
        self, job: Job, network: Network, loader: BatchLoader, split: Split, directory: Path
    ) -> Steps[None]:
        settings, image_count = self._settings, len(split.train_rows)
        loss_weights = None
        if split.train_weights is not None:
            loss_weights = np.zeros(len(split.labels), np.float32)
            loss_weights[split.train_rows] = split.train_weights
        data = TrainingSet(loader, split.train_rows, split.labels, loss_weights)
        trainer = Trainer(network, settings)
        with Checkpointer(trainer, directory) as checkpointer:
            if history := checkpointer.restore():
                logger.info(f"{job.key}: resuming from its checkpoint in epoch {len(history)}")
            else:
                initial_state = {**network.model.state_dict(), **self._pretrained_state}
                network.model.load_state_dict(initial_state)
            while sum(record.image_count for record in history) < settings.epochs * image_count:
                if not history or history[-1].image_count == image_count:
                    epoch = len(history) + 1
                    history.append(EpochRecord(epoch, settings.get_learning_rate(epoch)))
                yield from self._train_epoch(job, trainer, data, split, history[-1])
                checkpointer.save(history)
                self._context.raise_if_stopped()

    def _train_epoch(
        self, job: Job, trainer: Trainer, data: TrainingSet, split: Split, record: EpochRecord
    ) -> Steps[None]:
        """Train until the epoch ends or a stop is requested, and add to the totals in `record`."""
        rng = self._create_rng(job, record.epoch)
        unread_steps: list[Step] = []
        start_time = time.perf_counter()
        for step in trainer.train_epoch(data, record.learning_rate, rng, record.image_count):
            unread_steps.append(step)
            record.image_count += step.image_count
            yield None
            is_last = self._context.stop_flag.value or record.image_count == len(data.rows)
            if is_last or time.perf_counter() - start_time > LOG_INTERVAL_SECONDS:
                record.loss_sum += torch.stack([s.loss_sum for s in unread_steps]).sum().item()
                record.data_wait_seconds += sum(s.data_timer.read_seconds() for s in unread_steps)
                record.seconds += time.perf_counter() - start_time
                unread_steps, start_time = [], time.perf_counter()
                if not math.isfinite(record.loss_sum) or not trainer.has_finite_state():
                    raise PneumoError(
                        f"the loss or the weights became non-finite in epoch {record.epoch}, and "
                        "were not saved. Check --weights, or try a lower --learning-rate in a new "
                        "RUNS directory."
                    )
                self._log_progress(job, split, record)
            if is_last:
                break

    def _log_progress(self, job: Job, split: Split, record: EpochRecord) -> None:
        image_count, job_count = len(split.train_rows), self._active_job_count
        speed = job_count * record.image_count / record.seconds
        finished_passes = job_count * ((record.epoch - 1) * image_count + record.image_count)
        total_passes = capacity.count_passes(self._settings, job, split)
        summed = f" over {job_count} jobs" if job_count > 1 else ""
        logger.info(
            f"{job.key}: epoch {record.epoch}/{self._settings.epochs}, "
            f"{record.image_count:,}/{image_count:,} images, "
            f"loss {record.loss_sum / record.image_count:.4f}, {speed:,.1f} images/s{summed}, "
            f"data wait {record.data_wait_seconds / record.seconds:.1%}, "
            f"time left {_format_duration((total_passes - finished_passes) / speed)}"
        )


def _restore_weights(network: Network, path: Path) -> bool:
    """Load the weights that a finished training left, and return whether they were readable."""
    if not path.exists():
        return False
    try:
        network.model.load_state_dict(load_tensors(path))
    except PneumoError:
        logger.warning(f"{path} is damaged, so this fold is trained again.")
        return False
    return True


def _save_weights(network: Network, path: Path) -> None:
    state = {key: tensor.cpu().contiguous() for key, tensor in network.model.state_dict().items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(state))


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
