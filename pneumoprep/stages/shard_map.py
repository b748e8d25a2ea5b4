"""Running one task for each shard of an array."""

from collections.abc import Callable, Iterable

from catalog.runtime.progress import create_progress_bar
from catalog.storage.image_array import ImageArray
from pneumoprep.cluster import Cluster


def map_shards[Result](
    title: str, array: ImageArray, tasks: Iterable[Callable[[], Result]], cluster: Cluster
) -> list[Result]:
    """Run `tasks`, which are in shard order, with a progress bar. Return results in that order."""
    results = {}
    with create_progress_bar(title, array.count) as bar:
        for shard_index, result in cluster.run_tasks(tasks):
            results[shard_index], rows = result, array.get_shard_rows(shard_index)
            bar.update(rows.stop - rows.start)
    return [results[shard_index] for shard_index in array.shard_indices]
