"""The lung geometry and duplicate signatures of an image array, collected shard by shard."""

import numpy as np

from catalog.lung_geometry import LUNG_COLUMNS
from catalog.storage.image_array import ImageArray
from pneumoprep.duplicates import GRID_SIDE
from pneumoprep.tasks import ShardAnalysis


class AnalysisBuffer:
    """Preallocated, since concatenating the shards' results would hold the signatures twice."""

    def __init__(self, array: ImageArray) -> None:
        self.array = array
        self.lungs = np.empty((array.count, len(LUNG_COLUMNS)), np.float32)
        self.signatures = np.empty((array.count, GRID_SIDE**2), np.int16)
        self.missing_shards = set(array.shard_indices)

    def record_shard(self, shard_index: int, analysis: ShardAnalysis) -> None:
        rows = self.array.get_shard_rows(shard_index)
        self.lungs[rows], self.signatures[rows] = analysis
        self.missing_shards.discard(shard_index)
