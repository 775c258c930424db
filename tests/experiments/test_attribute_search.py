import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image
from support import write_random_image
from synthetic_peta import IMAGE_SIZE

import v2e
from v2e import Gallery
from v2e.checkpoints.metadata import Metadata
from v2e.cli import main
from v2e.data.datasets import market1501
from v2e.errors import DatasetError, ModelError
from v2e.experiments.attribute_search.benchmarks import MarketExperiment, TwoCameraExperiment
from v2e.experiments.attribute_search.summary import format_results_table, summarize_results
from v2e.experiments.attribute_search.tables import (
    EXPERT_ALL,
    EXPERT_DISTINCT,
    OBSERVERS_DISTINCT,
    format_simulated_condition,
)
from v2e.inference.model import Model
from v2e.io.images import open_rgb
from v2e.retrieval.similarity import l2_normalize

RANKER_NAMES = ["DAP", "ESZSL", "EXEM", "Likelihood"]


class RawPixelModel(Model):
    """Embeds an image as its pixels, which in the synthetic PETA are its noisy attributes."""

    path = Path("raw_pixels.pth")
    input_size = IMAGE_SIZE
    metadata = Metadata()
    fingerprint = ""
    save = None

    def embed_pixels(self, pixels):
        return l2_normalize(pixels[..., 0].reshape(len(pixels), -1).astype(np.float32))


@pytest.fixture
def answers_path(tmp_path):
    """A sheet in which two observers give the same description of each of PRID's first eight identities."""
    rows = [f"{observer},PRID/{identity:04d}_a.png,female" for identity in range(1, 9) for observer in "ab"]
    path = tmp_path / "answers.csv"
    path.write_text("\n".join(["observer,image,gender", *rows]))
    return path


def test_table_3_reports_reproducible_means_and_deviations(peta):
    results = TwoCameraExperiment("prid", split_count=2).run(RawPixelModel())
    summary = summarize_results(results)
    assert list(summary) == RANKER_NAMES
    assert all(10 < row["Rank-1"] < row["Rank-10"] <= 100 and "Rank-1 std" in row for row in summary.values())
    assert results == TwoCameraExperiment("prid", split_count=2).run(RawPixelModel())
    table = format_results_table(results, "prid")
    assert all(text in table for text in ("2 splits", "Layne", "(14.0)", "+/-"))


def test_table_5_map_decreases_with_observer_error_rate(peta):
    results = TwoCameraExperiment("prid", table_number=5, split_count=2).run(RawPixelModel())
    summary = summarize_results(results)
    conditions = (EXPERT_ALL, format_simulated_condition(1), format_simulated_condition(1.9))
    for name in RANKER_NAMES:
        scores = [summary[f"{name} ({condition})"]["mAP"] for condition in conditions]
        assert scores == sorted(scores, reverse=True)
    assert "SIMULATED" in format_results_table(results, "prid")


def test_identities_in_answers_are_excluded_from_training(peta, answers_path):
    split = TwoCameraExperiment("prid", 5, 1, answers_path)._split_identities(0)
    assert split.test.tolist() == list(range(8))
    assert len({*split.training, *split.validation, *split.test}) == 108


def test_table_5_uses_answers_and_study_file(peta, answers_path, tmp_path):
    study = {"format_version": 1, "distinct": ["gender", "hair"], "classes": [{"group": "gender", "error_rate": 0.1}]}
    study_path = tmp_path / "study.json"
    study_path.write_text(json.dumps(study))
    results = TwoCameraExperiment("prid", 5, 1, answers_path, study_path).run(RawPixelModel())
    # All descriptions are equal, so exactly one of the eight identities is ranked first.
    assert {results[name, OBSERVERS_DISTINCT][0]["Rank-1"] for name in RANKER_NAMES} == {12.5}
    assert results["DAP", EXPERT_DISTINCT][0]["mAP"] < results["DAP", EXPERT_ALL][0]["mAP"]


def test_experiment_rejects_answers_for_another_dataset(peta, answers_path):
    with pytest.raises(DatasetError, match=r"answers\.csv.*VIPeR"):
        TwoCameraExperiment("viper", 5, 1, answers_path)


def test_model_trained_on_split_0_is_evaluated_on_that_split_only(peta):
    model = RawPixelModel()
    model.metadata = Metadata(trained_on={"PRID": "train"})
    assert len(TwoCameraExperiment("prid").run(model)["DAP", ""]) == 1


def test_experiment_rejects_model_trained_on_test_identities(peta):
    model = RawPixelModel()
    model.metadata = Metadata(trained_on={"PRID": "all"})
    with pytest.raises(ModelError, match=r"raw_pixels\.pth.*PRID"):
        TwoCameraExperiment("prid").run(model)


def test_zeroshot_without_weights_trains_default_model_once(peta, tmp_path, capsys):
    overrides = [
        *("MODEL.BACKBONE.PRETRAIN", "False", "MODEL.BACKBONE.TIMM.NAME", "test_resnet", "SOLVER.MAX_EPOCH", "1"),
        *("INPUT.SIZE_TRAIN", "[32,32]", "INPUT.SIZE_TEST", "[32,32]", "DATASETS.VALIDATION_IDENTITIES", "20"),
    ]
    command = ["zeroshot", "prid", "--splits", "1", "--json", *overrides, "OUTPUT_DIR", str(tmp_path)]
    assert main(command) == 0
    first_output = capsys.readouterr()
    assert list(json.loads(first_output.out)) == RANKER_NAMES
    assert "Training AttributeBaseline" in first_output.err

    assert main(command) == 0
    assert capsys.readouterr() == (first_output.out, "")

    assert main([*command, "SOLVER.MAX_EPOCH", "2"]) == 1
    assert "settings: SOLVER.MAX_EPOCH" in capsys.readouterr().err

    model = v2e.load(tmp_path / "model_final.pth")
    assert model.metadata.trained_on == {"PETA": "train"}
    assert "accessory" in model.attribute_classifier.multi_valued_groups


def write_market_dataset(directory):
    """Write images whose pixels are their attribute codes. In each half, two identities have the same attributes."""
    rng = np.random.default_rng(0)
    train_directory, query_directory, gallery_directory = market1501.Market1501.split_directories.values()
    attribute_tables = {}
    for half, identities, split_directories in (
        ("train", range(1, 151), [train_directory]),
        ("test", range(151, 171), [query_directory, gallery_directory]),
    ):
        codes = rng.integers(1, 3, (len(identities), 27))
        codes[1] = codes[0]
        fields = [*market1501.ATTRIBUTE_BY_FIELD, "age"]
        attribute_tables[half] = dict(zip(fields, codes.T)) | {"image_index": np.array(identities)}
        cameras = enumerate(split_directories * 2, 1)
        for (identity, identity_codes), (camera, split_directory) in product(zip(identities, codes), cameras):
            path = directory / split_directory / f"{identity}_c{camera}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.resize(90 * identity_codes, IMAGE_SIZE).astype(np.uint8)).save(path)
    write_random_image(directory / "bounding_box_test/0000_c1.png")  # a distractor, which has no labels
    scipy.io.savemat(directory / "market_attribute.mat", {"market_attribute": attribute_tables})


def test_market_protocol_matches_all_identities_with_equal_attributes(tmp_path, monkeypatch):
    write_market_dataset(tmp_path / "Market-1501-v15.09.15")
    monkeypatch.setenv("FASTREID_DATASETS", str(tmp_path))
    experiment = MarketExperiment()
    assert experiment.test_samples.attributes.shape == (80, 30)
    assert len(np.unique(experiment.test_samples.attributes, axis=0)) == 19
    summary = summarize_results(experiment.run(RawPixelModel()))
    assert list(summary) == [*RANKER_NAMES, "Likelihood, re-ranked"]
    assert summary["Likelihood"]["mAP"] == summary["DAP"]["mAP"] == 100


def test_pedes_metrics_match_gallery_describe(model, crops, tmp_path, monkeypatch, capsys):
    market_directory = tmp_path / "Market-1501-v15.09.15"
    write_random_image(market_directory / "bounding_box_train/0001_c1s1_000001_00.jpg")
    # Identity 1 is a training identity, and the last caption has no searchable word.
    captions = [
        (1, "a man"),
        (2, "a man"),
        (3, "a woman with long hair"),
        (3, "a man in jeans"),
        (4, "nothing to see here"),
    ]
    records = []
    for index, (identity, caption) in enumerate(captions):
        name = f"{identity:04}_c1s1_{index:06}_00.jpg"
        open_rgb(crops[6 * index]).save(write_random_image(market_directory / "gt_bbox" / name))
        records += [{"file_path": f"Market/{name}", "captions": caption}] * 2
    records.append({"file_path": "cam_a/1.bmp", "captions": "a"})
    (tmp_path / "CUHK-PEDES").mkdir()
    (tmp_path / "CUHK-PEDES/a.json").write_text(json.dumps(records))
    monkeypatch.setenv("FASTREID_DATASETS", str(tmp_path))

    assert main(["zeroshot", "pedes", "--weights", str(model.path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["descriptions"] == 4
    assert result["people"] == 3
    assert result["refused"] == 25
    assert result["Rank-5"] == 75
    gallery = Gallery.build(tmp_path / "gallery", sorted(market_directory.glob("gt_bbox/*"))[1:], model)
    is_top_hit_correct = [
        f"/{identity:04}_" in gallery.describe(caption)[0].path for identity, caption in captions[1:4]
    ]
    assert result["Rank-1"] == 25 * sum(is_top_hit_correct)
