"""The evaluators that a trainer delegates to: one for each way in which a subclass can customize evaluation.

`Trainer.select_evaluator` chooses among them. They take `cfg` in each call, because a trainer replaces its config
while it starts or resumes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from fastreid.config import CfgNode
from fastreid.data.datasets import DATASET_REGISTRY
from fastreid.evaluation import DatasetEvaluator
from torch import nn

from v2e.checkpoints.metadata import Metadata
from v2e.compat.patches import use_torch_data_loader
from v2e.compat.registry import get_registry_entries
from v2e.data.datasets import TestSet, load_test_sets
from v2e.errors import InvalidArgumentError, V2EError
from v2e.evaluation.features import FeatureExtractor
from v2e.evaluation.results import Evaluation
from v2e.evaluation.scorers.base import Scorer
from v2e.evaluation.scoring import build_model_scorers, score_model
from v2e.evaluation.upstream_adapters import convert_to_builtin_types, process_first_batch, run_dataset_evaluator
from v2e.plugins import find_plugin_trainer

ScorerBuilder = Callable[[CfgNode, nn.Module, Metadata], list[Scorer]]


class Evaluator(ABC):
    """Loads test sets, and evaluates a model on them."""

    def load_test_sets(self, cfg: CfgNode, allow_empty: bool = False) -> list[TestSet]:
        """Return the test sets of `cfg` for the leakage check, or [] if only a custom loader can read them."""
        try:
            return load_test_sets(cfg, allow_empty)
        except V2EError:
            return []

    @abstractmethod
    def run_smoke_test(self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet]) -> None:
        """Run one test batch, so that a model that cannot be evaluated fails before training and not after it."""

    @abstractmethod
    def evaluate_model(
        self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet] | None, metadata: Metadata
    ) -> Evaluation:
        """Evaluate `model` on `test_sets`, or on those of `cfg` if `test_sets` is None. Call it in every process."""


class ScorerEvaluator(Evaluator):
    """The default: embeds each image once, and runs the scorers that `build_scorers` returns."""

    def __init__(self, build_scorers: ScorerBuilder = build_model_scorers) -> None:
        self.build_scorers = build_scorers

    def load_test_sets(self, cfg: CfgNode, allow_empty: bool = False) -> list[TestSet]:
        return load_test_sets(cfg, allow_empty)

    def run_smoke_test(self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet]) -> None:
        if not test_sets:
            return
        labels = {key: values[:2] for key, values in test_sets[0].batch_labels.items()}
        FeatureExtractor(cfg, model).embed_images(labels["img_paths"].tolist(), labels)
        self.build_scorers(cfg, model, Metadata())

    def evaluate_model(
        self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet] | None, metadata: Metadata
    ) -> Evaluation:
        if test_sets is None:
            test_sets = self.load_test_sets(cfg)
        return score_model(cfg, model, test_sets, self.build_scorers(cfg, model, metadata))


class UpstreamEvaluator(Evaluator):
    """Runs fast-reid's inference loop on the (loader, DatasetEvaluator) that `build_evaluator` returns."""

    def __init__(self, build_evaluator: Callable[[CfgNode, str], Any]) -> None:
        self.build_evaluator = build_evaluator

    def run_smoke_test(self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet]) -> None:
        for _, loader, dataset_evaluator in self._iterate_dataset_evaluators(cfg):
            process_first_batch(cfg, model, loader, dataset_evaluator)

    def evaluate_model(
        self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet] | None, metadata: Metadata
    ) -> Evaluation:
        results = {
            name: run_dataset_evaluator(cfg, model, loader, dataset_evaluator)
            for name, loader, dataset_evaluator in self._iterate_dataset_evaluators(cfg)
        }
        return Evaluation({name: metrics for name, metrics in results.items() if metrics})

    def _iterate_dataset_evaluators(self, cfg: CfgNode) -> Iterator[tuple[str, Any, DatasetEvaluator]]:
        """Yield (test set name, loader, evaluator) for each test set that has an evaluator."""
        for name in _list_test_set_names(cfg):
            try:
                with use_torch_data_loader():
                    pair = self.build_evaluator(cfg, name)
            except NotImplementedError:  # fast-reid's convention for a test set without an evaluator
                continue
            if not isinstance(pair, tuple) or len(pair) != 2 or not hasattr(pair[1], "process"):
                raise InvalidArgumentError(
                    f"build_evaluator must return (loader, DatasetEvaluator), got {type(pair).__name__}."
                )
            yield name, pair[0], pair[1]


class DelegatingEvaluator(Evaluator):
    """Calls a trainer's overridden `test(cfg, model)`, and normalizes the results."""

    def __init__(self, run_test: Callable[[CfgNode, nn.Module], Any]) -> None:
        self.run_test = run_test

    def run_smoke_test(self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet]) -> None:
        """Do nothing: `test` cannot be limited to one batch."""

    def evaluate_model(
        self, cfg: CfgNode, model: nn.Module, test_sets: Sequence[TestSet] | None, metadata: Metadata
    ) -> Evaluation:
        results = convert_to_builtin_types(self.run_test(cfg, model) or {})
        if all(isinstance(metrics, Mapping) for metrics in results.values()):
            return Evaluation(results)
        # For a single test set, fast-reid returns the metrics without its name.
        return Evaluation({_list_test_set_names(cfg)[0]: results})


@runtime_checkable
class TrainerClass(Protocol):
    """The class methods of `v2e.Trainer` that evaluation calls. This package cannot import v2e.engine."""

    def build_model(self, cfg: CfgNode) -> nn.Module: ...

    def select_evaluator(self) -> Evaluator: ...


def resolve_trainer_class(trainer_class: type | None = None) -> Any:
    """Return `trainer_class`, or else the `Trainer` that a loaded plugin defines, or else None."""
    resolved_class = trainer_class or find_plugin_trainer()
    if resolved_class is not None and not isinstance(resolved_class, TrainerClass):
        raise InvalidArgumentError(
            f"{resolved_class.__module__}.{resolved_class.__name__} must be a subclass of v2e.Trainer."
        )
    return resolved_class


def _list_test_set_names(cfg: CfgNode) -> list[str]:
    """Return the names of the test sets of `cfg`. A dataset with several protocols gives one name for each."""
    dataset_names = cfg.DATASETS.TESTS or (() if cfg.DATASETS.COMBINEALL else cfg.DATASETS.NAMES)
    dataset_classes = get_registry_entries(DATASET_REGISTRY)
    return [
        test_set_name
        for dataset_name in dataset_names
        for test_set_name in getattr(dataset_classes.get(dataset_name), "protocols", None) or [dataset_name]
    ]
