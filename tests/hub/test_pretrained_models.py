"""The real default model and detector, on synthetic images and videos."""

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoProcessor, SiglipModel

import v2e
from v2e.data.synthetic.video import generate_videos
from v2e.inference.backends.pretrained_model import PretrainedModel
from v2e.inference.backends.text_model import load_text_encoder
from v2e.inference.registry import PRETRAINED_MODELS
from v2e.io.images import read_pixels
from v2e.io.mot import read_tracks
from v2e.retrieval.similarity import l2_normalize
from v2e.structures.boxes import compute_iou, convert_to_xyxy
from v2e.video.detection.detector import Detector
from v2e.video.job import DEFAULT_DETECTOR
from v2e.video.readers.factory import open_video

pytestmark = pytest.mark.hub
SIGLIP = PRETRAINED_MODELS["siglip2"]


def test_encoders_match_transformers(crops):
    model = PretrainedModel("siglip2", "cpu", "float32")
    text_encoder = load_text_encoder("siglip2", "cpu")
    text = "woman red t shirt"
    hub_options = {"pretrained_model_name_or_path": SIGLIP.repository.name, "revision": SIGLIP.repository.revision}
    reference_model = SiglipModel.from_pretrained(**hub_options)
    processor = AutoProcessor.from_pretrained(**hub_options)
    images = torch.from_numpy(np.stack([read_pixels(path, model.input_size) for path in crops[:2]])).permute(0, 3, 1, 2)
    with torch.no_grad():
        expected_images = reference_model.vision_model(images / 127.5 - 1, interpolate_pos_encoding=True).pooler_output
        token_ids = processor(text=[text], padding="max_length", max_length=64, return_tensors="pt")["input_ids"]
        expected_text = reference_model.text_model(token_ids).pooler_output
    whole_body = SIGLIP.extract_part_embeddings(model.embed(crops[:2]))[:, : SIGLIP.text_embedding_dim]
    assert (whole_body * l2_normalize(expected_images.numpy())).sum(1).min() > 0.9999
    assert text_encoder.embed_sentences([text])[0] @ l2_normalize(expected_text.numpy())[0] > 0.99


def test_zero_shot_search_matches_identities_across_cameras(tmp_path):
    generate_videos(tmp_path)
    gallery = v2e.Gallery.build(tmp_path / "gallery", list(tmp_path.glob("*.mp4")), tracks=tmp_path)
    is_correct = [gallery.search(query, camera="drone")[0].track == query.track for query in gallery.sightings("gate")]
    assert sum(is_correct) >= 11


def test_text_search_binds_colors_to_garments(tmp_path):
    for upper_color, lower_color in (("red", "blue"), ("blue", "red")):
        image = Image.new("RGB", (64, 128), "gray")
        image.paste(upper_color, (12, 22, 52, 66))
        image.paste(lower_color, (16, 66, 48, 116))
        image.save(tmp_path / f"{upper_color}_{lower_color}.png")
    gallery = v2e.Gallery.build(tmp_path / "gallery", list(tmp_path.glob("*.png")))
    assert gallery.describe("a red shirt and blue trousers")[0].path.endswith("red_blue.png")
    assert gallery.describe("a blue shirt and red trousers")[0].path.endswith("blue_red.png")


def test_detector_finds_synthetic_people(tmp_path):
    generate_videos(tmp_path)
    frame = next(open_video(str(tmp_path / "gate.mp4")).seek_frames(8))
    mot_rows = read_tracks(tmp_path / "gate.txt")
    expected_boxes = convert_to_xyxy(mot_rows[mot_rows[:, 0] == 81, 2:])
    detections = Detector(DEFAULT_DETECTOR.name, "cpu")(frame.pixels, 1.5)
    assert (compute_iou(expected_boxes, detections.boxes).max(1) > 0.5).mean() >= 0.5


@pytest.fixture
def cpu_without_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


def test_int8_embeddings_approximate_float32(crops, cpu_without_bfloat16):
    expected = PretrainedModel("siglip2", "cpu", "float32").embed(crops[:4])
    assert (PretrainedModel("siglip2", "cpu").embed(crops[:4]) * expected).sum(1).min() > 0.99


def test_int8_detections_approximate_float32(tmp_path, cpu_without_bfloat16):
    generate_videos(tmp_path)
    pixels = next(open_video(str(tmp_path / "gate.mp4")).seek_frames(8)).pixels
    expected_boxes = Detector(DEFAULT_DETECTOR.name, "cpu", precision="float32")(pixels, 1.5).get_boxes_above(0.9)
    detections = Detector(DEFAULT_DETECTOR.name, "cpu")(pixels, 1.5)
    assert compute_iou(expected_boxes, detections.boxes).max(1).mean() > 0.85
