"""Saving and restoring the state of an unfinished training job."""

import zipfile
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
import pandas as pd
import torch

from catalog.errors import PneumoError
from catalog.runs import CHECKPOINT_FILE, HISTORY_FILE
from catalog.runtime.logs import get_logger
from catalog.storage.atomic import write_atomically
from catalog.storage.tables import write_csv
from pneumotrain.loop import Trainer
from pneumotrain.weights import load_tensors

logger = get_logger(__name__)


class EpochRecord(msgspec.Struct):
    """An epoch's running totals. The stored names are the columns of history.csv."""

    epoch: int
    learning_rate: float = msgspec.field(name="rate")
    image_count: int = msgspec.field(name="images", default=0)
    loss_sum: float = msgspec.field(name="loss", default=0)
    seconds: float = 0
    data_wait_seconds: float = msgspec.field(name="waited", default=0)


@dataclass
class Checkpointer:
    """Writes one job's checkpoints in a background thread. Leaving the context awaits the last."""

    trainer: Trainer
    directory: Path

    def __enter__(self) -> Self:
        self._writer = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None
        self._rng_module = torch.cuda if self.trainer.network.is_gpu else torch
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self._wait_for_write()

    def restore(self) -> list[EpochRecord]:
        """Load the checkpoint into the trainer and return its history; [] if none is intact."""
        path, trainer = self.directory / CHECKPOINT_FILE, self.trainer
        if not path.exists():
            return []
        try:
            _verify_checksums(path)
            state = load_tensors(path)
        except PneumoError:
            logger.warning(f"{path} is damaged, so this fold is trained again from its start.")
            return []
        trainer.network.model.load_state_dict(state["model"])
        trainer.optimizer.load_state_dict(state["optimiser"])
        if state["scaler"]:
            trainer.scaler.load_state_dict(state["scaler"])
        if trainer.network.device.type in state["generator"]:
            self._rng_module.set_rng_state(state["generator"][trainer.network.device.type])
        return msgspec.convert(state["history"], list[EpochRecord])

    def save(self, history: list[EpochRecord]) -> None:
        """Copy the trainer's state, and start writing it. Raises the previous write's error."""
        self._wait_for_write()
        trainer = self.trainer
        optimizer_state = trainer.optimizer.state_dict()
        optimizer_state["state"] = {
            index: _clone_tensors(buffers) for index, buffers in optimizer_state["state"].items()
        }
        state = {
            "model": _clone_tensors(trainer.network.model.state_dict()),
            "optimiser": optimizer_state,
            "scaler": trainer.scaler.state_dict(),
            "generator": {trainer.network.device.type: self._rng_module.get_rng_state()},
            "history": msgspec.to_builtins(history),
        }
        if trainer.network.is_gpu:
            torch.cuda.current_stream().synchronize()  # the writer reads on the default stream
        self._pending_write = self._writer.submit(self._write_state, state)

    def _wait_for_write(self) -> None:
        if self._pending_write is not None:
            self._pending_write.result()

    def _write_state(self, state: dict[str, Any]) -> None:
        with (
            write_atomically(self.directory / CHECKPOINT_FILE) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            torch.save(state, file)
        table = pd.DataFrame(state["history"])
        write_csv(self.directory / HISTORY_FILE, table.assign(loss=table["loss"] / table["images"]))


def _clone_tensors(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.clone() for name, tensor in tensors.items()}


def _verify_checksums(path: Path) -> None:
    """`torch.save` writes a zip archive with a CRC-32 for each tensor, which `load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            corrupt_name = archive.testzip()
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        raise PneumoError(f"{path} is not a valid archive.") from error
    if corrupt_name is not None:
        raise PneumoError(f"{corrupt_name} in {path} fails its checksum.")
