"""Finding identical and near-identical images: re-encoded, rescaled, or differing by noise.

Radiographs that merely look alike differ along their edges, whereas copies differ little, or by
uncorrelated noise. `benchmarks/duplicates.py` measures both kinds of error.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from catalog.geometry import Integers
from catalog.storage.image_array import Pixels

type Signatures = NDArray[np.int16]

GRID_SIDE = 24
MIN_CONTRAST = 0.01
"""In grey levels. A cell that differs less from its neighbours is flat."""
MAX_DIFFERING_SIGN_SHARE = 0.3
"""Keeps images apart that share only a strong marker: half of their other cells differ in sign."""
MAX_DISTANCES = {-0.08: 0.5, -0.02: 0.16, 0.25: 0.02}
"""The largest distance between duplicates' signatures, as a share of a signature's length, by the
correlation of adjacent cells in their difference: about -0.15 for noise, above 0 for edges."""
SORT_COUNT = 64
_SIGNATURE_LENGTH = np.iinfo(np.int16).max
_CHUNK_ROWS = 256


def compute_signatures(pixels: Pixels) -> Signatures:
    """Return each image's local contrast on a coarse grid. It is all 0 for a constant image.

    Args:
        pixels: (n, size, size) or (n, size, size, 3) images.
    """
    cell_means, neighbourhood_means = _create_filters(pixels.shape[1])
    signatures = np.empty((len(pixels), GRID_SIDE**2), np.int16)
    for signature, image in zip(signatures, pixels, strict=True):
        # Green has most of the luminance, and JPEG keeps it best.
        grey = (image[..., 1] if image.ndim == 3 else image).astype(np.float32)
        cells = cell_means @ grey @ cell_means.T
        contrast = (cells - neighbourhood_means @ cells @ neighbourhood_means.T).ravel()
        contrast[np.abs(contrast) < MIN_CONTRAST] = 0
        length = max(float(np.linalg.norm(contrast)), MIN_CONTRAST)
        signature[:] = contrast * (_SIGNATURE_LENGTH / length)
    return signatures


def find_duplicate_groups(signatures: Signatures) -> Integers:
    """Return a number for each image that is equal only for duplicates, counting from 0.

    Locality-sensitive hashing: images are sorted repeatedly by the signs of a random subset of
    cells, and only neighbours in that order are compared. The number of comparisons is linear in
    the number of images, however often one repeats. Constant images are never duplicates.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, cell_count = signatures.shape
    chunks = np.array_split(signatures, count // _CHUNK_ROWS + 1)
    contrast_counts = np.concatenate([np.count_nonzero(chunk, axis=1) for chunk in chunks])
    sign_limits = MAX_DIFFERING_SIGN_SHARE * contrast_counts
    signs = np.vstack([np.packbits(chunk > 0, axis=1) for chunk in chunks]).view(np.uint64)
    sign_columns = np.ascontiguousarray(signs.T)
    # The first order is by the whole signature, so identical images are always found.
    rows = np.argsort(np.ascontiguousarray(signatures).view(f"V{2 * cell_count}")[:, 0])
    rows = rows[contrast_counts[rows] > 0]
    groups = np.arange(count)
    rng = np.random.default_rng(0)
    for sort_index in range(SORT_COUNT + 1):
        order = rows
        if sort_index:
            keys = np.zeros(count, np.uint64)
            for cell in rng.choice(cell_count, 64, replace=False).tolist():
                keys = (keys << 1) | ((sign_columns[cell // 64] >> cell % 64) & 1)
            order = rows[np.argsort(keys[rows])]
        differences = np.bitwise_count(signs[order[:-1]] ^ signs[order[1:]]).sum(axis=1)
        is_candidate = differences <= np.maximum(sign_limits[order[:-1]], sign_limits[order[1:]])
        pairs = np.column_stack([order[:-1], order[1:]])
        pairs = pairs[is_candidate & (groups[order[:-1]] != groups[order[1:]])]
        chunks = np.array_split(pairs, len(pairs) // _CHUNK_ROWS + 1)
        edges = groups[np.concatenate([c[_are_duplicates(*signatures[c.T])] for c in chunks])]
        if len(edges):
            graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(count, count))
            groups = connected_components(graph, directed=False)[1][groups]
    return np.unique(groups, return_inverse=True)[1]


def _are_duplicates(first: Signatures, second: Signatures) -> NDArray[np.bool_]:
    differences = (first.astype(np.float32) - second).reshape(-1, GRID_SIDE, GRID_SIDE)
    squares = np.einsum("nyx,nyx->n", differences, differences)
    products = np.einsum("nyx,nyx->n", differences[:, 1:], differences[:, :-1])
    products += np.einsum("nyx,nyx->n", differences[..., 1:], differences[..., :-1])
    correlations = products / np.maximum(2 * squares, 1)
    limits = np.interp(correlations, list(MAX_DISTANCES), list(MAX_DISTANCES.values()))
    return np.asarray(np.sqrt(squares) <= limits * _SIGNATURE_LENGTH)


@lru_cache(maxsize=4)
def _create_filters(size: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return matrices that average pixels into cells, and cells with their two neighbours."""
    edges, starts = np.linspace(0, size, GRID_SIDE + 1)[:, None], np.arange(size)
    overlaps = (np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)).clip(min=0)
    neighbours = sum(np.eye(GRID_SIDE, k=offset) for offset in (-1, 0, 1))
    cell_means, neighbourhood_means = (
        np.asarray(weights / np.sum(weights, axis=1, keepdims=True), np.float32)
        for weights in (overlaps, neighbours)
    )
    return cell_means, neighbourhood_means
