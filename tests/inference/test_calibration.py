import shutil
from pathlib import Path

import numpy as np
import pytest

import v2e
from v2e.errors import DatasetError
from v2e.inference.calibration import calibrate_model
from v2e.io.images import list_images


@pytest.fixture(scope="module")
def input_weights(trained_run, tmp_path_factory):
    return Path(shutil.copy(trained_run / "model_final.pth", tmp_path_factory.mktemp("calibration")))


@pytest.fixture(scope="module")
def calibrated_model(input_weights, datasets):
    output_path = input_weights.with_name("calibrated.pth")
    calibrate_model(v2e.load(input_weights), datasets / "AG-ReID.v2/train_all", output_path)
    return v2e.load(output_path)


@pytest.fixture(scope="module")
def image_paths(datasets):
    return list_images(datasets / "AG-ReID.v2/train_all")


@pytest.fixture(scope="module")
def original_embeddings(model, image_paths):
    return model.embed(image_paths)


def test_calibration_sets_threshold_to_impostor_quantile(calibrated_model, model, image_paths, original_embeddings):
    identities = np.array([Path(path).parent.name for path in image_paths])
    impostor_distances = (1 - original_embeddings @ original_embeddings.T)[np.triu(identities[:, None] != identities)]
    threshold = calibrated_model.match_threshold
    assert threshold.identity_count == 24
    assert threshold.distance == pytest.approx(np.quantile(impostor_distances, 0.01), abs=1e-5)
    assert threshold.distance != pytest.approx(model.match_threshold.distance, abs=1e-4)


def test_calibration_preserves_embeddings(calibrated_model, model, image_paths, original_embeddings):
    assert calibrated_model.fingerprint == model.fingerprint
    np.testing.assert_allclose(calibrated_model.embed(image_paths), original_embeddings, atol=1e-5)


@pytest.mark.usefixtures("calibrated_model")
def test_calibration_does_not_modify_input_checkpoint(input_weights, model):
    assert v2e.load(input_weights).match_threshold == model.match_threshold


def test_calibrated_threshold_applies_to_any_image(calibrated_model):
    image = np.zeros((32, 16, 3), np.uint8)
    assert "24 people in train_all" in calibrated_model.compare(image, image).decision_text


def test_calibration_rejects_too_few_identities(input_weights, datasets, tmp_path):
    with pytest.raises(DatasetError, match="15 identities"):
        calibrate_model(v2e.load(input_weights), datasets / "AG-ReID.v2/query", tmp_path / "calibrated.pth")
