import shutil

import numpy as np
import pytest

from v2e.data.datasets.build import open_dataset
from v2e.errors import DatasetError


def list_viper_identity_pairs():
    return [(first.identity, second.identity) for first, second in open_dataset("VIPeR").sample_pairs]


@pytest.mark.parametrize(("name", "expected_sizes"), [("VIPeR", [280, 36, 316]), ("PRID", [80, 20, 100])])
def test_split_partitions_identities_with_paper_sizes(peta, name, expected_sizes):
    dataset = open_dataset(name)
    assert [len(indices) for indices in dataset.split_identities(3)] == expected_sizes
    assert sorted(np.concatenate(dataset.split_identities(3))) == list(range(sum(expected_sizes)))
    assert set(dataset.split_identities(3)[2]) != set(dataset.split_identities(4)[2])
    assert {sample.camera for sample in dataset.query} == {0}
    assert {sample.camera for sample in dataset.gallery} == {1}
    assert len(dataset.train) == 2 * expected_sizes[0]
    dataset.validate_disjoint_splits()


def test_peta_training_split_excludes_benchmark_identities(peta):
    training_paths = {sample.path for sample in open_dataset("PETA").train}
    benchmark_pairs = [pair for name in ("VIPeR", "PRID") for pair in open_dataset(name).sample_pairs]
    assert training_paths.isdisjoint(sample.path for pair in benchmark_pairs for sample in pair)
    # PRID's unpaired identities, CUHK, and four images of each identity in the other seven subsets.
    assert len(training_paths) == 10 + 12 + 7 * 12 * 4


def test_viper_original_layout_has_same_pairs_and_rejects_unpaired_identity(peta, tmp_path, monkeypatch):
    expected = list_viper_identity_pairs()
    for directory_name, camera_suffix in (("cam_a", 1), ("cam_b", 2)):
        (tmp_path / "VIPeR" / directory_name).mkdir(parents=True)
        for path in peta.glob(f"VIPeR/archive/*_{camera_suffix}.bmp"):
            shutil.copy(path, tmp_path / "VIPeR" / directory_name / f"{path.stem[:-2]}.bmp")
    monkeypatch.setenv("FASTREID_DATASETS", str(tmp_path))
    assert list_viper_identity_pairs() == expected
    (tmp_path / "VIPeR/cam_b/007_90.bmp").unlink()
    with pytest.raises(DatasetError, match=r"identities 7\."):
        list_viper_identity_pairs()
