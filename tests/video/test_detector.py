import re

import numpy as np
import pytest
import torch
from fake_gpu import use_fake_gpu
from synthetic_hub import get_snapshot_directory
from synthetic_video import render_frames

from v2e.errors import DownloadError, ModelError
from v2e.video import Detector, DetectorConfig
from v2e.video.job import DEFAULT_DETECTOR

FRAME = next(render_frames(size=(96, 64)))


def test_detections_equal_transformers_pipeline(hub):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    directory = get_snapshot_directory(hub, DEFAULT_DETECTOR)
    processor = AutoImageProcessor.from_pretrained(directory)
    network = AutoModelForObjectDetection.from_pretrained(directory)
    with torch.no_grad():
        outputs = network.eval()(**processor(FRAME.copy(), do_resize=False, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.3, [(64, 96)])
    detector = Detector(DEFAULT_DETECTOR.name, "cpu", precision="float32")
    assert not any(
        "BatchNorm" in type(module).__name__ for module in detector.network.model.backbone.model.layer1.modules()
    )
    assert len(expected["boxes"]) == 5
    np.testing.assert_allclose(
        detector(FRAME, 1).to_array(), torch.column_stack([expected["boxes"], expected["scores"]]), atol=1e-3
    )


def test_batch_gives_detections_of_single_images(hub):
    detector = Detector(DEFAULT_DETECTOR.name, "cpu", precision="float32")
    images = [FRAME, 255 - FRAME]
    for image, detections in zip(images, detector.detect_batch(images, 1)):
        np.testing.assert_allclose(detections.to_array(), detector(image, 1).to_array(), atol=1e-3)


def test_gpu_detections_equal_cpu_detections(hub):
    expected = Detector(str(get_snapshot_directory(hub, DEFAULT_DETECTOR)), "cpu")(FRAME, 2)
    with use_fake_gpu():
        detector = Detector(DEFAULT_DETECTOR.name)
        assert next(detector.network.parameters()).is_cuda
        np.testing.assert_allclose(detector(FRAME, 2).to_array(), expected.to_array(), atol=2)


@pytest.mark.parametrize(("name", "error_type"), [("yolo", ModelError), ("no/such", DownloadError)])
def test_detector_rejects_unknown_name(name, error_type, hub):
    with pytest.raises(error_type, match=name):
        Detector(name, "cpu")


def test_detector_rejects_directory_without_model(tmp_path):
    with pytest.raises(ModelError, match=re.escape(str(tmp_path))):
        Detector(str(tmp_path), "cpu")


def test_min_score_filters_detections(hub):
    assert not len(Detector(DEFAULT_DETECTOR.name, "cpu", DetectorConfig(min_score=1))(FRAME, 1))


def test_detector_rejects_model_without_person_label(hub):
    with pytest.raises(ModelError, match="cyclist"):
        Detector(DEFAULT_DETECTOR.name, "cpu", DetectorConfig(person_labels=("cyclist",)))
