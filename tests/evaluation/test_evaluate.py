"""`evaluate` and `v2e evaluate`: feature files, breakdowns, and the checks that keep scores valid."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import SMALL_RESNET_OVERRIDES, build_tiny_config, extract_scores, write_random_image

import v2e
from v2e.cli import main
from v2e.data.datasets import load_protocols
from v2e.data.synthetic import generate_dataset
from v2e.engine.hooks import TrainingInterrupted
from v2e.engine.run import run
from v2e.errors import ConfigError, DatasetError, FileFormatError
from v2e.evaluation import evaluate
from v2e.retrieval import evaluate as evaluate_arrays

SINGLE_STREAM_OVERRIDES = (
    *("MODEL.V2E.ELEVATED.ENABLED", False, "MODEL.V2E.EXPLAIN.ENABLED", False),
    *("SOLVER.MAX_EPOCH", 1),
)
COUNT_KEYS = ("queries", "queries without a match", "identities")


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def write_csv_dataset(path, train_identities=range(8), extra_header="", format_extra_cells=lambda *_: ""):
    """Write six images each of 12 identities, and return the path of their CSV as a string."""
    lines = [f"path,identity,camera,split{extra_header}"]
    for identity, index in np.ndindex(12, 6):
        size = (16, 20 + 20 * (index % 2))
        image_path = write_random_image(path.parent / f"images/{identity}_{index}.png", 6 * identity + index, size)
        split = "train" if identity in train_identities else "test"
        lines.append(f"{image_path},{identity},cam{index % 3},{split}{format_extra_cells(identity, index)}")
    path.write_text("\n".join(lines))
    return str(path)


def list_test_image_paths():
    return sorted({sample.path for protocol in load_protocols("AGReIDv2") for sample in protocol.samples}, reverse=True)


def convert_to_windows_path(path):
    return "D:\\data\\" + "\\".join(Path(path).parts[-3:])


def test_evaluate_command_reproduces_training_results(trained_run, tmp_path, capsys):
    weights_path = str(trained_run / "model_final.pth")
    assert main(["evaluate", "--weights", weights_path, "--output", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == read_results(tmp_path) == read_results(trained_run)
    assert (tmp_path / "queries.csv").read_text() == (trained_run / "queries.csv").read_text()


def test_every_score_lies_in_its_interval(trained_run):
    results = read_results(trained_run)
    for (name, key), value in extract_scores(results).items():
        if key not in COUNT_KEYS:
            low, high = results[name][f"{key} interval"]
            assert low - 1e-4 <= value <= high + 1e-4


def test_cmc_curve_agrees_with_rank_5(trained_run):
    for metrics in read_results(trained_run).values():
        assert metrics["CMC"][4] == pytest.approx(metrics["Rank-5"])


def test_queries_file_agrees_with_results(trained_run):
    all_rows = list(csv.DictReader((trained_run / "queries.csv").read_text().splitlines()))
    for name, metrics in read_results(trained_run).items():
        rows = [row for row in all_rows if row["test_set"] == name]
        assert 100 * np.mean([float(row["average_precision"]) for row in rows]) == pytest.approx(metrics["mAP"])
        assert rows[0]["path"].startswith("query/P")


def test_feature_file_from_another_machine_gives_same_scores(trained_run, model, tmp_path):
    paths = list_test_image_paths()
    embeddings = 3 * model.embed(paths).astype(np.float64)
    np.savez(tmp_path / "features.npz", vectors=embeddings, paths=list(map(convert_to_windows_path, paths)))
    results = evaluate(features=tmp_path / "features.npz", datasets="AGReIDv2")
    expected_results = read_results(trained_run)
    scores = extract_scores(results)
    expected_scores = extract_scores(expected_results)
    assert scores == pytest.approx({key: expected_scores[key] for key in scores})
    assert all(results[name]["about"]["data"] == metrics["about"]["data"] for name, metrics in expected_results.items())


def test_evaluate_rejects_feature_file_with_missing_image(tmp_path):
    missing_path, *paths = list_test_image_paths()
    np.savez(tmp_path / "features.npz", vectors=np.eye(len(paths)), paths=list(map(convert_to_windows_path, paths)))
    with pytest.raises(DatasetError, match=f"1 of 54 .*{Path(missing_path).name}"):
        evaluate(features=tmp_path / "features.npz", datasets="AGReIDv2")


@pytest.mark.parametrize(
    ("arrays", "pattern"),
    [
        ({"feats": np.ones((1, 1)), "paths": ["a"]}, "array vectors"),
        ({"vectors": np.ones((1, 1)), "paths": [Path("a")]}, r"features\.npz .*np\.savez"),
    ],
    ids=["missing array", "pickled paths"],
)
def test_evaluate_rejects_malformed_feature_file(arrays, pattern, tmp_path):
    np.savez(tmp_path / "features.npz", **arrays)
    with pytest.raises(FileFormatError, match=pattern):
        evaluate(features=tmp_path / "features.npz", datasets="AGReIDv2")


@pytest.fixture
def duplicate_name_paths(tmp_path):
    """The images 0.png and 1.png of three identities, in a directory dataset at `tmp_path`."""
    return [
        str(write_random_image(tmp_path / f"test/{identity}/{index}.png", 2 * identity + index))
        for identity, index in np.ndindex(3, 2)
    ]


def test_images_with_same_file_name_match_by_directory(duplicate_name_paths, tmp_path):
    relative_paths = [path.removeprefix(f"{tmp_path}/") for path in duplicate_name_paths]
    np.savez(tmp_path / "features.npz", vectors=np.eye(3).repeat(2, 0), paths=relative_paths)
    assert evaluate(features=tmp_path / "features.npz", datasets=[tmp_path])[str(tmp_path)]["mAP"] == 100


def test_missing_image_does_not_match_same_file_name_in_another_directory(duplicate_name_paths, tmp_path):
    np.savez(tmp_path / "features.npz", vectors=np.eye(3).repeat(2, 0)[2:], paths=duplicate_name_paths[2:])
    with pytest.raises(DatasetError, match=r"test/0/0\.png"):
        evaluate(features=tmp_path / "features.npz", datasets=[tmp_path])


def test_breakdown_scores_equal_evaluation_of_each_subset(tmp_path):
    def format_metadata(identity, index):
        return f",{['rain', 'sun'][identity % 2]},Name {identity},{6 * identity + index}"

    csv_path = write_csv_dataset(tmp_path / "labels.csv", (), ",weather,name,frame", format_metadata)
    (protocol,) = load_protocols(csv_path)
    rng = np.random.default_rng(0)
    embedding_by_path = {
        sample.path: np.eye(12)[int(sample.identity)] + rng.normal(0, 0.5, 12) for sample in protocol.gallery
    }
    np.savez(tmp_path / "features.npz", vectors=list(embedding_by_path.values()), paths=list(embedding_by_path))
    breakdowns = evaluate(features=tmp_path / "features.npz", datasets=[csv_path])[csv_path]["breakdowns"]
    assert list(breakdowns) == ["weather", "frame", "camera pair", "crop height"]
    assert len(breakdowns["frame"]) == 4
    assert list(breakdowns["crop height"]) == ["under 32 px", "32 to under 64 px"]

    def compute_map(queries, match_camera=None):
        """With `match_camera`, remove the true matches of all other cameras from the gallery."""
        average_precisions = []
        for query in queries:
            gallery = [
                sample
                for sample in protocol.gallery
                if sample.identity != query.identity or match_camera in (None, sample.camera)
            ]
            splits = ([query], gallery)
            embeddings = [[embedding_by_path[sample.path] for sample in split] for split in splits]
            identities = [[sample.identity for sample in split] for split in splits]
            cameras = [[sample.camera for sample in split] for split in splits]
            average_precisions.append(evaluate_arrays(*embeddings, *identities, *cameras).mAP)
        return 100 * np.mean(average_precisions)

    sun_queries = [query for query in protocol.query if int(query.identity) % 2]
    assert breakdowns["weather"]["sun"]["mAP"] == pytest.approx(compute_map(sun_queries))
    cam0_queries = [query for query in protocol.query if query.camera == "cam0"]
    assert breakdowns["camera pair"]["cam0 to cam2"]["mAP"] == pytest.approx(compute_map(cam0_queries, "cam2"))


@pytest.mark.parametrize("difference", ["weights", "settings"])
def test_different_evaluation_does_not_overwrite_run_results(difference, trained_run, tmp_path):
    directory = shutil.copytree(trained_run, tmp_path / "run")
    file_names = ("results.json", "queries.csv", "report.html", "config.yaml")
    expected_contents = {name: (directory / name).read_bytes() for name in file_names}
    if difference == "weights":
        run(build_tiny_config(tmp_path / "other", "SOLVER.MAX_EPOCH", 0))
        overrides = ["MODEL.WEIGHTS", str(tmp_path / "other/model_final.pth")]
    else:
        overrides = ["MODEL.WEIGHTS", str(directory / "model_final.pth"), "TEST.RERANK.ENABLED", True]
    results = run(build_tiny_config(directory, "DATASETS.VALIDATION_IDENTITIES", 16, *overrides), eval_only=True)
    assert {name: (directory / name).read_bytes() for name in file_names} == expected_contents
    assert [read_results(subdirectory) for subdirectory in directory.glob("evaluations/*")] == [results]


def test_eval_only_uses_checkpoint_input_size_unless_overridden(tmp_path):
    expected_results = run(build_tiny_config(tmp_path / "run", *SINGLE_STREAM_OVERRIDES, *SMALL_RESNET_OVERRIDES))
    overrides = [*SINGLE_STREAM_OVERRIDES, *SMALL_RESNET_OVERRIDES[:-2]]  # without the INPUT sizes
    overrides += ["MODEL.WEIGHTS", str(tmp_path / "run/model_final.pth")]
    assert run(build_tiny_config(tmp_path / "same", *overrides), eval_only=True) == expected_results
    results = run(build_tiny_config(tmp_path / "larger", *overrides, "INPUT.SIZE_TEST", [96, 48]), eval_only=True)
    assert results["AGReIDv2_A2C"]["about"]["method"]["size"] == [96, 48]


def test_evaluate_accepts_validation_set_of_training_run(trained_run):
    assert evaluate(trained_run / "model_final.pth", datasets="Validation")["Validation"]["identities"] == 16


def test_evaluate_rejects_larger_validation_set(trained_run):
    overrides = ["DATASETS.VALIDATION_IDENTITIES", 20]
    with pytest.raises(DatasetError, match="VALIDATION_IDENTITIES to 16"):
        evaluate(trained_run / "model_final.pth", datasets="Validation", overrides=overrides)


def test_evaluate_rejects_copies_of_training_images(trained_run, datasets, tmp_path):
    shutil.copytree(datasets / "AG-ReID.v2/train_all", tmp_path / "copy/test")
    with pytest.raises(DatasetError, match="8 identities of copy"):
        evaluate(trained_run / "model_final.pth", datasets=[tmp_path / "copy"])


def test_combineall_run_rejects_explicit_test_set(tmp_path):
    overrides = [*SINGLE_STREAM_OVERRIDES, "DATASETS.COMBINEALL", True, "DATASETS.TESTS", "AGReIDv2"]
    with pytest.raises(DatasetError, match="6 identities of AGReIDv2_A2C"):
        run(build_tiny_config(tmp_path, *overrides))


def test_combineall_leakage_is_detected_after_further_training(tmp_path):
    assert run(build_tiny_config(tmp_path / "first", *SINGLE_STREAM_OVERRIDES, "DATASETS.COMBINEALL", True)) == {}
    overrides = ["DATASETS.NAMES", write_csv_dataset(tmp_path / "labels.csv")]
    overrides += ["MODEL.WEIGHTS", str(tmp_path / "first/model_final.pth")]
    run(build_tiny_config(tmp_path / "second", *SINGLE_STREAM_OVERRIDES, *overrides))
    for name in ("first", "second"):
        with pytest.raises(DatasetError, match="identities of AGReIDv2_A2C"):
            evaluate(tmp_path / name / "model_final.pth", datasets="AGReIDv2")


def test_resume_requires_same_data_and_initial_weights(trained_run, tmp_path):
    class InterruptedTrainer(v2e.Trainer):
        def after_epoch(self):
            self.save_for_resume(self.iter)
            raise TrainingInterrupted(2)

    initial_path = shutil.copy(trained_run / "model_final.pth", tmp_path / "initial.pth")
    csv_path = write_csv_dataset(tmp_path / "labels.csv")
    overrides = [*SINGLE_STREAM_OVERRIDES, "DATASETS.NAMES", csv_path, "MODEL.WEIGHTS", str(initial_path)]
    cfg = build_tiny_config(tmp_path / "run", *overrides)
    with pytest.raises(TrainingInterrupted):
        run(cfg, trainer=InterruptedTrainer)

    write_csv_dataset(tmp_path / "labels.csv", train_identities=range(4, 12))
    with pytest.raises(DatasetError, match=r"DATASETS\.NAMES"):
        run(cfg, resume=True)

    write_csv_dataset(tmp_path / "labels.csv")
    shutil.copy(tmp_path / "run/resume.pth", initial_path)
    with pytest.raises(ConfigError, match=r"initial weights \(MODEL\.WEIGHTS"):
        run(cfg, resume=True)

    initial_path.unlink()  # resuming does not need the initial weights
    assert run(cfg, resume=True)[csv_path]["identities"] == 4
    assert evaluate(tmp_path / "run/model_final.pth") == {csv_path: read_results(tmp_path / "run")["labels.csv"]}


def test_fine_tuning_inherits_architecture_and_attribute_classifier(trained_run, model, datasets, tmp_path):
    train_directory = generate_dataset(tmp_path / "custom", 8, 2, images_per_camera=2, seed=1) / "train_all"
    arguments = ["train", "--config-file", "projects/V2E/configs/finetune.yml", "OUTPUT_DIR", tmp_path / "run"]
    arguments += ["SOLVER.MAX_EPOCH", 3, "MODEL.WEIGHTS", trained_run / "model_final.pth"]
    assert main(list(map(str, [*arguments, "DATASETS.NAMES", train_directory]))) == 0

    tuned_model = v2e.load(tmp_path / "run/model_final.pth")
    assert tuned_model.fingerprint != model.fingerprint
    initial_classifier = model.attribute_classifier
    tuned_classifier = tuned_model.attribute_classifier
    assert tuned_classifier.vocabulary.get_values_by_group() == initial_classifier.vocabulary.get_values_by_group()
    query_directory = datasets / "AG-ReID.v2/query"
    initial_logits = initial_classifier.compute_logits(model.embed(query_directory))
    tuned_logits = tuned_classifier.compute_logits(tuned_model.embed(query_directory))
    centered_logits = [(logits - logits.mean(0)).ravel() for logits in (initial_logits, tuned_logits)]
    assert np.corrcoef(*centered_logits)[0, 1] > 0.8
    assert len(tuned_model.compare(*sorted(query_directory.glob("*/*"))[:2]).shares) == 15
