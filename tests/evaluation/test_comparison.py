"""`compare_runs` and `v2e table`, on runs with synthetic embeddings."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from v2e.cli import main
from v2e.data.datasets import load_protocols
from v2e.errors import DatasetError, FileFormatError
from v2e.evaluation import evaluate
from v2e.evaluation.comparison import compare_runs


@pytest.fixture
def create_run(tmp_path, monkeypatch):
    """A function that evaluates noisy one-hot embeddings into a directory below the working directory."""
    monkeypatch.chdir(tmp_path)

    def write_run(directory, noise, seed=0, recipe=None, dataset="AGReIDv2_A2C", overrides=()):
        samples = load_protocols(dataset)[0].samples
        identities = np.unique([sample.identity for sample in samples], return_inverse=True)[1]
        embeddings = np.eye(6)[identities] + np.random.default_rng(seed).normal(0, noise, (len(identities), 6))
        np.savez("features.npz", vectors=embeddings, paths=[sample.path for sample in samples])
        results = evaluate(features="features.npz", datasets=dataset, output=directory, overrides=overrides)
        results[dataset]["about"] |= {"seed": seed, "recipe": recipe}
        (tmp_path / directory / "results.json").write_text(json.dumps(results))
        return results[dataset]

    return write_run


def test_table_pools_seeds_and_reports_paired_differences(create_run, capsys):
    baseline_maps = [create_run(f"runs/base/seed{seed}", 5.0, seed, "a")["mAP"] for seed in range(3)]
    improved_metrics = create_run("runs/improved", 0.01, recipe="b")
    create_run("runs/reranked", 5.0, recipe="a", overrides=["TEST.RERANK.ENABLED", True])
    assert main(["table", "runs", "--baseline", "runs/base", "--output", "table.csv"]) == 0

    csv_rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    rows = {row["model"]: row for row in csv_rows if row["metric"] == "mAP"}
    assert {name: row["seeds"] for name, row in rows.items()} == {"base": "3", "improved": "1", "reranked": "1"}
    assert float(rows["base"]["mean"]) == pytest.approx(np.mean(baseline_maps), abs=0.01)
    assert float(rows["base"]["std"]) == pytest.approx(np.std(baseline_maps, ddof=1), abs=0.01)
    improved = {key: float(rows["improved"][key]) for key in ("low", "high", "gain", "gain_low", "gain_high")}
    assert [improved["low"], improved["high"]] == pytest.approx(improved_metrics["mAP interval"], abs=0.01)
    assert improved["gain"] == pytest.approx(100 - np.mean(baseline_maps), abs=0.01)
    assert 0 < improved["gain_low"] < improved["gain"] < improved["gain_high"]
    assert "reranked (flip unknown, re-ranked)" in capsys.readouterr().out


def test_copied_run_gets_separate_row_with_zero_gain(create_run):
    create_run("a", 0.5, recipe="same")
    shutil.copytree("a", "b")
    table = compare_runs(["a", "b"], "a")
    assert [row.seed_count for row in table.rows] == [1, 1]
    assert table.rows[1].cells["AGReIDv2_A2C", "mAP"].gain == (0, 0, 0)


def test_compare_runs_rejects_different_protocols(create_run):
    create_run("a", 0.5)
    create_run("b", 0.5, dataset="AGReIDv2_A2W")
    with pytest.raises(DatasetError, match=r"AGReIDv2_A2C .* AGReIDv2_A2W"):
        compare_runs(["a", "b"])


def test_compare_runs_rejects_different_images(create_run, dataset_copy):
    create_run("a", 0.5)
    first_path, second_path = sorted(dataset_copy.glob("gallery/*/*C3F*"))[:2]
    shutil.copy(first_path, second_path)
    create_run("b", 0.5)
    with pytest.raises(DatasetError, match=r"AGReIDv2_A2C .* AGReIDv2_A2C"):
        compare_runs(["a", "b"])


def test_compare_runs_rejects_queries_file_of_another_run(create_run):
    create_run("a", 0.5)
    create_run("b", 3.0)
    shutil.copy("b/queries.csv", "a")
    with pytest.raises(FileFormatError, match=r"queries\.csv does not match .*results\.json"):
        compare_runs(["a"])


def test_compare_runs_suggests_evaluate_command_for_results_without_queries(tmp_path):
    (tmp_path / "results.json").write_text('{"Market1501": {"mAP": 50}}')
    with pytest.raises(FileFormatError, match=f"v2e evaluate --weights .*{tmp_path.name}/model_final"):
        compare_runs([tmp_path])


def test_table_shows_published_score_and_difference(create_run):
    metrics = create_run("a", 0.5)
    table = compare_runs(["a"])
    table.published = {"a": {("AGReIDv2_A2C", "mAP"): 77.03}}
    assert f"(77.03, {metrics['mAP'] - 77.03:+.2f})" in str(table)


def test_table_escapes_run_name_in_each_format(create_run):
    name = r"=my_run\50%|<b>"
    create_run(name, 0.5)
    table = compare_runs([name])
    assert r"=my\_run\textbackslash{}50\%$|$$<$b$>$" in table.render("latex_raw")
    assert r"=my\_run\\50%\|\<b\>" in table.render("github")
    assert next(csv.DictReader(table.to_csv().splitlines()))["model"] == f"'{name}"
