"""Both loaders, against zarr-python."""

import numpy as np
import torch
from fixtures import load_images_with_zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from pneumotrain.loaders import DeviceLoader, StreamingLoader, open_loader
from pneumotrain.loop import compute_batch_sizes

CPU = torch.device("cpu")


@given(st.integers(0, 2**32), st.integers(2, 200), st.integers(1, 3))
@settings(max_examples=20)
def test_both_loaders_yield_each_requested_row_once(noise_study, seed, batch_size, shard_count):
    store, rng = noise_study.open_store("original"), np.random.default_rng(seed)
    pixels = np.stack(list(load_images_with_zarr(noise_study.path, "original").values()))
    rows = np.flatnonzero(rng.random(300) < 0.8)
    batch_sizes = compute_batch_sizes(len(rows), batch_size)
    for loader in (open_loader(store, CPU), StreamingLoader(store, CPU, shard_count)):
        blocks = loader.group_rows(rows, rng)
        order, batches = np.concatenate(blocks), list(loader.iterate_batches(blocks, batch_sizes))
        assert sorted(order) == rows.tolist() != order.tolist()
        assert np.array_equal(torch.cat(batches), pixels[order])
        assert [len(batch) for batch in batches] == batch_sizes and min(batch_sizes) > 1
    assert max(len(set(block // 128)) for block in blocks) <= shard_count


def test_a_variant_that_does_not_fit_is_streamed(noise_study, monkeypatch):
    store = noise_study.open_store("original")
    assert isinstance(open_loader(store, CPU), DeviceLoader)
    monkeypatch.setattr("pneumotrain.loaders.MAX_CPU_RESIDENT_BYTES", 1000)
    assert isinstance(open_loader(store, CPU), StreamingLoader)
