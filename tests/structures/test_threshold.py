import pytest

from v2e.errors import FileFormatError
from v2e.structures import MatchThreshold

REQUIRED_ITEMS = {"threshold": 0.5, "false_match_rate": 0.01, "identities": 16}


@pytest.mark.parametrize(
    "optional_items",
    [{}, {"source": "gate", "public": False}, {"true_match_rate": 0.0, "source": "AGReIDv2", "public": True}],
)
def test_threshold_round_trips_with_same_keys_in_same_order(optional_items):
    stored = REQUIRED_ITEMS | optional_items
    assert list(MatchThreshold.from_dict(stored).to_dict().items()) == list(stored.items())


def test_with_source_redacts_paths():
    threshold = MatchThreshold.from_dict(REQUIRED_ITEMS).with_source(["/home/ann/labels.csv", "CARGO"], is_public=True)
    assert threshold.source.endswith("labels.csv, CARGO")
    assert "/home" not in threshold.source
    assert threshold.is_public


def test_from_dict_rejects_missing_key():
    with pytest.raises(FileFormatError, match="false_match_rate"):
        MatchThreshold.from_dict({"threshold": 0.5})
