"""Trains the rows of the paper's tables. Each row runs in a subprocess, so that a failure does not stop the others."""

import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fastreid.config import CfgNode

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.checkpoints.run_signature import DATASET_SIZE_KEYS, compute_input_digests
from v2e.config import diff_configs, load_config, parse_config, read_file_settings
from v2e.data.datasets import TestSet, load_test_sets, load_training_set
from v2e.data.synthetic import generate_dataset
from v2e.engine.checkpointer import validate_same_run
from v2e.errors import V2EError, create_unknown_name_error
from v2e.evaluation.comparison import RunResults, build_run_table, read_run_results
from v2e.evaluation.result_files import RESULTS_FILE
from v2e.evaluation.run_directory import CONFIG_FILE, FINAL_CHECKPOINT_FILE
from v2e.experiments.paper import TABLES, PaperRow
from v2e.modeling.build import get_configured_interface
from v2e.plugins import list_loaded_plugins
from v2e.report.run_table import RunTable
from v2e.utils.hashing import compute_file_sha256
from v2e.utils.paths import read_text, redact_path

logger = logging.getLogger(__name__)
BASELINE_BY_TABLE = {"table6": "BoT", "table7": "ViT"}
V2E_CONFIG_DIRECTORY = "projects/V2E/configs"


class Benchmark(NamedTuple):
    name: str  # also the stem of its V2E config file
    baseline_config_directory: str | None = None  # required by Table VI


BENCHMARKS = (
    Benchmark("agreid_v2", "configs/AGReIDv2"),
    Benchmark("market1501", "configs/Market1501"),
    Benchmark("uav_human", "configs/UAVHuman"),
    Benchmark("market1501_cpu"),
    Benchmark("demo"),
)


class ExperimentRow(NamedTuple):
    """A row of the paper, with the config that reproduces it."""

    paper: PaperRow
    config_file: str
    overrides: list[str]

    def __str__(self) -> str:
        return shlex.join([self.config_file, *self.overrides])


def select_benchmarks(table_name: str, dataset_name: str | None) -> list[Benchmark]:
    """Return the first benchmark that `dataset_name` abbreviates, or the table's default benchmarks if it is None."""
    candidates = [
        benchmark for benchmark in BENCHMARKS if benchmark.baseline_config_directory or table_name == "table7"
    ]
    if dataset_name is None:
        return candidates if table_name == "table6" else candidates[:1]
    prefix = re.sub(r"[\W_]", "", dataset_name.lower())
    for benchmark in candidates:
        if len(prefix) > 2 and benchmark.name.replace("_", "").startswith(prefix):
            return [benchmark]
    valid_names = [benchmark.name for benchmark in candidates]
    raise create_unknown_name_error(f"dataset for {table_name}", dataset_name, valid_names)


def build_rows(table_name: str, benchmark: Benchmark) -> list[ExperimentRow]:
    full_model_config = f"{V2E_CONFIG_DIRECTORY}/{benchmark.name}.yml"
    rows = []
    for paper_row in TABLES[table_name]:
        stem = paper_row.config_stem
        ablation_config = f"{V2E_CONFIG_DIRECTORY}/ablations/{stem}.yml"
        if stem == "v2e":
            rows.append(ExperimentRow(paper_row, full_model_config, []))
        elif table_name == "table6":
            rows.append(ExperimentRow(paper_row, f"{benchmark.baseline_config_directory}/{stem}.yml", []))
        elif benchmark.name == "agreid_v2":
            rows.append(ExperimentRow(paper_row, ablation_config, []))
        else:  # the ablation configs are for AG-ReID.v2, so only their model keys apply to this benchmark
            overrides = []
            for key, value in read_file_settings(ablation_config).items():
                if key.startswith("MODEL."):
                    overrides += [key, str(value)]
            rows.append(ExperimentRow(paper_row, full_model_config, overrides))
    return rows


@dataclass
class Reproduction:
    """The training runs of one table on one benchmark."""

    table_name: str
    benchmark: Benchmark
    output_directory: Path  # an OUTPUT_DIR in `overrides` replaces it
    seed_count: int = 1
    overrides: Sequence[str] = ()
    num_gpus: int = 1
    job_count: int = 1  # of concurrent training processes

    def __post_init__(self) -> None:
        value_by_key = dict(zip(self.overrides[::2], self.overrides[1::2]))
        self.output_directory = Path(value_by_key.get("OUTPUT_DIR", self.output_directory))

    def run(self) -> tuple[RunTable, list[str]]:
        """Train the unfinished runs and write the table. Return the table and the names of the runs that failed."""
        if self.benchmark.name == "demo":
            os.environ["FASTREID_DATASETS"] = str(generate_dataset(self.output_directory / "datasets").parent)
        rows = build_rows(self.table_name, self.benchmark)
        cfg = load_config(rows[-1].config_file, self.overrides)
        test_sets = load_test_sets(cfg)
        jobs = [(row, cfg.SEED + offset) for offset in range(self.seed_count) for row in rows]
        executor = ThreadPoolExecutor(self.job_count)
        try:
            job_results = list(executor.map(lambda job: self._complete_run(job[0], job[1], test_sets), jobs))
        finally:
            executor.shutdown(cancel_futures=True)

        results_by_row: dict[str, list[RunResults]] = {row.paper.name: [] for row in rows}
        failed_runs = []
        for (row, seed), results in zip(jobs, job_results):
            if results is None:
                failed_runs.append(f"{row.paper.name} (seed {seed})")
            else:
                results_by_row[row.paper.name].append(results)
        baseline = BASELINE_BY_TABLE[self.table_name]
        table = build_run_table(results_by_row, baseline if baseline in results_by_row else None)
        table.title = f"Table {'VI' if self.table_name == 'table6' else 'VII'} on {self.benchmark.name}"
        table.test_sets = [redact_path(test_set.name) for test_set in test_sets]
        table.published = {row.paper.name: row.paper.published_scores for row in rows}
        for extension in ("md", "tex", "csv"):
            path = self.output_directory / f"{self.table_name}_{self.benchmark.name}.{extension}"
            # An incomplete table must not overwrite an existing one.
            table.write(path.with_stem(f"{path.stem}_incomplete") if failed_runs and path.exists() else path)
        return table, failed_runs

    def _complete_run(self, row: ExperimentRow, seed: int, test_sets: Sequence[TestSet]) -> RunResults | None:
        """Train or resume one run unless it is finished. Return its results, or None if training fails."""
        run_directory = self.output_directory / self.benchmark.name / row.paper.config_stem / f"seed{seed}"
        overrides = [*self.overrides, *row.overrides, "SEED", str(seed), "OUTPUT_DIR", str(run_directory)]
        run_name = f"{self.benchmark.name}, {row.paper.name}, seed {seed}"
        if _is_finished(run_directory, load_config(row.config_file, overrides), test_sets):
            logger.info(f"== {run_name}: already finished")
            return read_run_results(run_directory)
        logger.info(f"== {run_name}")
        command = [sys.executable, "-m", "v2e", "train", "--config-file", row.config_file, "--resume"]
        for plugin in list_loaded_plugins():
            command += ["--plugin", plugin.source]
        command += ["--num-gpus", str(self.num_gpus), *overrides]
        environment = dict(os.environ)
        if self.job_count > 1:
            environment["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // self.job_count))
        exit_status = subprocess.run(command, env=environment).returncode
        if exit_status:
            logger.warning(f"{run_name} failed with status {exit_status}.")
            return None
        return read_run_results(run_directory)


def _is_finished(run_directory: Path, cfg: CfgNode, test_sets: Sequence[TestSet]) -> bool:
    """Return whether `run_directory` has its final checkpoint's results for this config, initial weights and data."""
    config_path = run_directory / CONFIG_FILE
    weights_path = run_directory / FINAL_CHECKPOINT_FILE
    try:
        saved_cfg = parse_config(read_text(config_path), str(config_path))
        results = read_run_results(run_directory)
        if diff_configs(saved_cfg, cfg).keys() - {"MODEL.DEVICE", "MODEL.LEGACY_KEYS", *DATASET_SIZE_KEYS}:
            return False
        training_set = load_training_set(cfg, get_configured_interface(cfg).learns_attributes(cfg))
        validate_same_run(Checkpoint.read(weights_path), cfg, compute_input_digests(cfg, training_set))
        is_current = (run_directory / RESULTS_FILE).stat().st_mtime_ns >= config_path.stat().st_mtime_ns
    except (V2EError, FileNotFoundError):
        return False
    has_same_test_sets = results.scores_by_digest.keys() == {test_set.digest for test_set in test_sets}
    return is_current and has_same_test_sets and results.metadata["sha256"] == compute_file_sha256(weights_path)
