"""Each serializer writes what release 43a9963 wrote for the same values, and reads it back."""

import base64
import io
import json

import numpy as np
import pytest
import sample_records as samples
from support import RELEASE_FIXTURES

from v2e.checkpoints.metadata import Metadata
from v2e.cli import main
from v2e.gallery.index.vector_cache import load_quantizer, save_quantizer
from v2e.gallery.storage.video_record import VideoRecord
from v2e.retrieval.adaptation.camera_adaptation import CameraAdaptation
from v2e.video.state import deserialize_state, serialize_state

RECORDS = RELEASE_FIXTURES / "records"


def read_json_text(name):
    """Return a fixture's JSON, with the keys of its `calibration` in the order of the release's checkpoints.

    The release copied that dict unchanged, so the fixtures have it in the order of the sample that it was given.
    """
    text = (RECORDS / f"{name}.json").read_text().rstrip("\n")
    return text.replace('"true_match_rate": 0.75, "identities": 16', '"identities": 16, "true_match_rate": 0.75')


def list_arrays(content):
    """Return the members of an .npz file in order. Its zip headers depend on the NumPy version, so they are omitted."""
    with np.load(io.BytesIO(content)) as arrays:
        return [(key, array.dtype, array.shape, array.tobytes()) for key, array in arrays.items()]


@pytest.mark.parametrize("name", samples.PUBLIC_RECORDS)
def test_public_json_is_unchanged(name):
    added_keys = ', "time_source": "unknown", "segments": []'
    expected = read_json_text(name).replace('"end": 3.5', f'"end": 3.5{added_keys}')
    assert json.dumps(samples.PUBLIC_RECORDS[name].to_dict()) == expected


def test_models_command_keeps_its_json_keys(capsys):
    assert main(["models", "--json"]) == 0
    expected_keys = tuple(json.loads(read_json_text("models"))[0])
    assert {tuple(row) for row in json.loads(capsys.readouterr().out)} == {expected_keys}


@pytest.mark.parametrize(("name", "tracker"), [("tracker", samples.TRACKER), ("given_tracks", samples.MOT_TRACKER)])
def test_scan_state_is_unchanged(name, tracker):
    stored = (RECORDS / f"{name}.bin").read_bytes()
    prefix_length = 1024
    for scan_state in ([samples.POSITION, tracker], deserialize_state(stored)):
        content = serialize_state(scan_state)
        assert content[:prefix_length] == stored[:prefix_length]
        assert list_arrays(content[prefix_length:]) == list_arrays(stored[prefix_length:])


def test_scan_state_rejects_class_without_serializer():
    with pytest.raises(TypeError, match=VideoRecord.__name__):
        serialize_state([samples.VIDEO_RECORD])


def test_video_record_is_unchanged():
    stored = read_json_text("video_record")
    assert samples.VIDEO_RECORD.to_json() == stored
    assert VideoRecord.from_json(stored) == samples.VIDEO_RECORD


def test_camera_adaptation_is_unchanged():
    stored = (RECORDS / "site.npz").read_bytes()
    restored = CameraAdaptation.from_bytes(stored, samples.CAMERA_ADAPTATION.camera_centers)
    assert list_arrays(samples.CAMERA_ADAPTATION.to_bytes()) == list_arrays(restored.to_bytes()) == list_arrays(stored)
    assert restored.camera_centers is samples.CAMERA_ADAPTATION.camera_centers


def test_ivf_quantizer_is_unchanged(tmp_path):
    for quantizer in (samples.IVF_QUANTIZER, load_quantizer(RECORDS)):
        save_quantizer(tmp_path, quantizer)
        content = (tmp_path / "sketcher.npz").read_bytes()
        assert list_arrays(content) == list_arrays((RECORDS / "sketcher.npz").read_bytes())


def test_model_metadata_is_unchanged():
    stored = json.loads(read_json_text("metadata"))
    expected_arrays = list_arrays(base64.b64decode(stored["recogniser"]))
    for metadata in (samples.METADATA, Metadata.from_stored(stored, base64.b64decode, "metadata.json")):
        values = metadata.to_stored(lambda content: base64.b64encode(content).decode())
        assert list_arrays(base64.b64decode(values["recogniser"])) == expected_arrays
        assert json.dumps(values | {"recogniser": None}) == json.dumps(stored | {"recogniser": None})
