import numpy as np
import pytest

from v2e.retrieval.attention import compute_flip_equivariance, compute_shift_equivariance, compute_upper_half_fraction

SHIFT = (2 / 8, 1 / 4)


@pytest.fixture
def attention_maps():
    """Random maps with zero padding, so that shifting them by `SHIFT` loses no mass."""
    return np.pad(np.random.default_rng(0).random((40, 6, 3)), ((0, 0), (0, 2), (0, 1)))


@pytest.mark.parametrize("row_count", [4, 5])
def test_upper_half_fraction_of_uniform_map_is_half(row_count):
    assert compute_upper_half_fraction(np.ones((1, row_count, 2))) == pytest.approx(0.5)


@pytest.mark.parametrize("row_count", [4, 5])
def test_upper_half_fraction_of_top_row_is_one(row_count):
    assert compute_upper_half_fraction(np.eye(row_count, 1)[None] * 7) == pytest.approx(1)


def test_shift_equivariant_map_scores_one(attention_maps):
    shifted_maps = np.roll(attention_maps, (2, 1), (1, 2))
    assert compute_shift_equivariance(attention_maps, shifted_maps, SHIFT) == pytest.approx(1)


def test_shift_invariant_map_scores_zero(attention_maps):
    assert compute_shift_equivariance(attention_maps, attention_maps, SHIFT) == pytest.approx(0)


def test_flip_equivariant_map_scores_one(attention_maps):
    assert compute_flip_equivariance(attention_maps, attention_maps[:, :, ::-1]) == pytest.approx(1)


def test_flip_invariant_map_scores_minus_one(attention_maps):
    assert compute_flip_equivariance(attention_maps, attention_maps) == pytest.approx(-1)


def test_fixed_template_has_zero_flip_equivariance(attention_maps):
    template = np.repeat(attention_maps[:1], 5, axis=0)
    assert compute_flip_equivariance(template, template) == pytest.approx(0, abs=1e-9)
