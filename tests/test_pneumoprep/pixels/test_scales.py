"""The choice of scales from the ranges that the images use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pneumoprep.pixels.records import ValueRange
from pneumoprep.pixels.scales import choose_scales


def choose_tops(highs):
    scales = choose_scales({str(i): ValueRange(1, high, high) for i, high in enumerate(highs)})
    return [scales.get_scale(str(index))[1] for index in range(len(highs))]


@pytest.mark.parametrize(
    ("highs", "expected"),
    [
        ([1000, 4000], [4095] * 2),
        ([200, 500, 1000, 2000, 2000, 4000, 4000], [4095] * 7),
        ([2000] * 90 + [4000] * 10, [4095] * 100),
        ([4000] * 3 + [16000], [4095] * 3 + [16383]),
        ([4000] * 70 + [30000] * 10 + [60000] * 20, [4095] * 70 + [65535] * 30),
        ([4000] + [60000] * 9, [4095] + [65535] * 9),
        ([4000] * 20 + [8000], [4095] * 21),
    ],
)
def test_images_of_one_depth_share_a_scale(highs, expected):
    assert choose_tops(highs) == expected


@given(st.integers(4, 300), st.integers(9, 15), st.integers(-32768, 0), st.integers(0, 65535))
def test_one_file_never_changes_the_scale_of_the_others(count, bits, low, high):
    ranges = {str(index): ValueRange(1, 2**bits - 9, 50) for index in range(count)}
    scales = choose_scales({**ranges, "outlier": ValueRange(low, high, high)})
    assert {scales.get_scale(image_id) for image_id in ranges} == {(0, 2**bits - 1)}


def test_negative_values_extend_the_scale_downward():
    scales = choose_scales({name: ValueRange(-1000, 3000, 0) for name in "abc"})
    assert (scales.shared, scales.by_image) == ((-1024, 4095), {})
