"""The attribute search experiments: each reads a dataset, embeds it with a model, and evaluates every ranker."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from v2e.checkpoints.checkpoint import Checkpoint
from v2e.config import load_config
from v2e.data.datasets import load_training_set
from v2e.data.datasets.attribute_dataset import AttributeSamples, split_attribute_samples
from v2e.data.datasets.build import open_dataset
from v2e.data.datasets.peta import TwoCameraDataset
from v2e.engine.checkpointer import validate_same_run
from v2e.engine.run import run
from v2e.errors import DatasetError, ModelError, format_truncated_list
from v2e.evaluation.run_directory import FINAL_CHECKPOINT_FILE
from v2e.experiments.attribute_search.tables import (
    BenchmarkResults,
    IdentitySplit,
    ObserverDescriptions,
    TwoCameraBenchmark,
    evaluate_market_protocol,
    merge_results,
)
from v2e.experiments.observer_study.analysis import read_study_file
from v2e.experiments.observer_study.answers import parse_image_path, read_answers
from v2e.inference.model import Model
from v2e.utils.paths import PathLike

logger = logging.getLogger(__name__)
DATASET_BY_BENCHMARK = {"viper": "VIPeR", "prid": "PRID", "market": "Market1501"}
CONFIG_BY_BENCHMARK = {
    "viper": "projects/AttributeSearch/configs/peta.yml",
    "prid": "projects/AttributeSearch/configs/peta.yml",
    "market": "projects/AttributeSearch/configs/market1501.yml",
}


def train_default_weights(benchmark_name: str, overrides: Sequence[str] = ()) -> Path:
    """Train the benchmark's bundled config, unless its final checkpoint exists. Return that checkpoint's path."""
    config_file = CONFIG_BY_BENCHMARK[benchmark_name]
    cfg = load_config(config_file, overrides)
    weights_path = Path(cfg.OUTPUT_DIR, FINAL_CHECKPOINT_FILE)
    if weights_path.exists():
        validate_same_run(Checkpoint.read(weights_path), cfg, {})
    else:
        logger.info(f"No `weights` were given, so {config_file} is trained first. Later runs reuse {weights_path}.")
        run(cfg, resume=True)
    return weights_path


class TwoCameraExperiment:
    """Table III or V on VIPeR or PRID. The constructor reads and validates all inputs, before any slow step.

    Args:
        benchmark_name: "viper" or "prid".
        table_number: 3 or 5.
        split_count: the number of random identity splits.
        answers_path: an answer sheet that replaces the simulated observers of Table V.
        study_path: a study.json whose distinct groups and error rates replace the paper's.
    """

    def __init__(
        self,
        benchmark_name: str,
        table_number: int = 3,
        split_count: int = 10,
        answers_path: PathLike | None = None,
        study_path: PathLike | None = None,
    ) -> None:
        self.table_number = table_number
        self.split_count = split_count
        self.dataset: TwoCameraDataset = open_dataset(DATASET_BY_BENCHMARK[benchmark_name])
        labels = self.dataset.load_attribute_labels()
        samples = [first_sample for first_sample, _ in self.dataset.sample_pairs]
        unlabeled_identities = [sample.identity for sample in samples if labels.get_values(sample.path) is None]
        if unlabeled_identities:
            raise DatasetError(
                f"PETA's Label.txt for {self.dataset.title} has no line for the identities "
                f"{format_truncated_list(unlabeled_identities)}."
            )
        self.attributes = np.array([labels.get_values(sample.path) for sample in samples], np.float32)
        self.study_settings = () if study_path is None else read_study_file(study_path)
        self.observer_descriptions = None if answers_path is None else self._read_descriptions(answers_path)

    def run(self, model: Model) -> BenchmarkResults:
        seeds = self._select_seeds(model)
        paths = [sample.path for pair in self.dataset.sample_pairs for sample in pair]
        features = model.embed(paths, progress=True).reshape(len(self.attributes), 2, -1)
        benchmark = TwoCameraBenchmark(features, self.attributes, model.attribute_classifier, *self.study_settings)

        def evaluate_split(seed: int) -> BenchmarkResults:
            split = self._split_identities(seed)
            if self.table_number == 3:
                return benchmark.evaluate_table_3(split)
            return benchmark.evaluate_table_5(split, seed, self.observer_descriptions)

        # The fits are small, so one thread for each split is faster than multithreaded BLAS.
        with threadpool_limits(1):
            return merge_results(Parallel(-1, prefer="threads")(map(delayed(evaluate_split), seeds)))

    def _select_seeds(self, model: Model) -> range:
        """Return the seeds of the splits whose test identities `model` was not trained on."""
        title = self.dataset.title
        if title not in model.metadata.trained_on:
            return range(self.split_count)
        if model.metadata.trained_on[title] != "train" or self.observer_descriptions is not None:
            raise ModelError(f"{model.path} was trained on test identities of {title}. Pass other `weights`.")
        logger.info(f"{model.path} was trained on split 0 of {title}, so only that split is free of leakage.")
        return range(1)

    def _split_identities(self, seed: int) -> IdentitySplit:
        """Return the split for `seed`. With real observers, the identities in their answers are the test set."""
        split = IdentitySplit(*self.dataset.split_identities(seed))
        if self.observer_descriptions is None:
            return split
        test_indices = np.unique(self.observer_descriptions.identity_indices)
        shuffled_indices = np.concatenate(split)
        remaining_indices = shuffled_indices[~np.isin(shuffled_indices, test_indices)]
        training_count, validation_count, _ = self.dataset.split_sizes
        return IdentitySplit(
            remaining_indices[:training_count],
            remaining_indices[training_count : training_count + validation_count],
            test_indices,
        )

    def _read_descriptions(self, path: PathLike) -> ObserverDescriptions:
        title = self.dataset.title
        answers = read_answers(path).answers
        index_by_identity: dict[tuple[str | None, str], int] = {
            (title, str(sample.identity)): index for index, (sample, _) in enumerate(self.dataset.sample_pairs)
        }
        unknown_images = [answer.image for answer in answers if parse_image_path(answer.image) not in index_by_identity]
        if unknown_images:
            raise DatasetError(
                f"{path} describes identities that are not in the {title} benchmark: "
                f"{format_truncated_list(unknown_images)}."
            )
        identity_indices = np.array([index_by_identity[parse_image_path(answer.image)] for answer in answers])
        identity_count = len(set(identity_indices))
        max_identity_count = self.dataset.split_sizes[2]
        if not 2 <= identity_count <= max_identity_count:
            raise DatasetError(f"{path} must describe from 2 to {max_identity_count} identities, got {identity_count}.")
        return ObserverDescriptions(identity_indices, np.stack([answer.response for answer in answers]))


class MarketExperiment:
    """Attribute search on the labeled query and gallery images of Market-1501."""

    def __init__(self) -> None:
        dataset = open_dataset(DATASET_BY_BENCHMARK["market"])
        labels = dataset.load_description_labels()
        self.test_samples = AttributeSamples.from_samples(
            [*dataset.query, *dataset.gallery], lambda sample: labels.get_values(sample.path)
        )

    def run(self, model: Model) -> BenchmarkResults:
        if model.metadata.trained_on.get(DATASET_BY_BENCHMARK["market"]) == "all":
            raise ModelError(f"{model.path} was trained on Market-1501's test identities (DATASETS.COMBINEALL).")
        # This config's validation identities are also held out from the bundled CPU models.
        training_set = load_training_set(load_config(CONFIG_BY_BENCHMARK["market"]))
        labels, training_samples, validation_samples = split_attribute_samples(training_set)
        embed = partial(model.embed, progress=True)
        return evaluate_market_protocol(
            labels.schema,
            training_samples.embed_images(embed),
            validation_samples.embed_images(embed),
            self.test_samples.embed_images(embed),
        )
