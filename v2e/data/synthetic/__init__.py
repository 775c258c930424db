"""A small synthetic dataset of rendered pedestrians in AG-ReID.v2's layout, for the demo and the tests."""

from v2e.data.synthetic.dataset import generate_dataset

__all__ = ["generate_dataset"]
