"""Helpers that several test modules use."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from v2e.config import load_config
from v2e.retrieval.query_expansion import expand_queries
from v2e.retrieval.reranking import Reranker
from v2e.retrieval.similarity import iterate_similarity_blocks

REPO_ROOT = Path(__file__).parent.parent
RELEASE_FIXTURES = REPO_ROOT / "tests/fixtures/release-43a9963"
DEMO_CONFIG = "projects/V2E/configs/demo.yml"
TINY_OVERRIDES = [
    *("MODEL.BACKBONE.TIMM.ARGS.embed_dim", "24", "MODEL.BACKBONE.DROP_PATH_RATIO", "0.1"),
    *("SOLVER.IMS_PER_BATCH", "16", "SOLVER.MAX_EPOCH", "2", "SOLVER.WARMUP_ITERS", "2", "SOLVER.AMP.ENABLED", "False"),
    *("DATASETS.VALIDATION_IDENTITIES", "0", "TEST.PRECISION", "float32"),
    *("DATALOADER.NUM_INSTANCE", "4", "INPUT.REA.ENABLED", "True"),
]
# With streams 2 and 3 disabled, these make the model of `build_tiny_config` a small ResNet.
SMALL_RESNET_OVERRIDES = (
    *("MODEL.BACKBONE", {"NAME": "build_resnet_backbone", "DEPTH": "18x"}, "MODEL.PIXEL_MEAN", [128] * 3),
    *("MODEL.PIXEL_STD", [64] * 3, "INPUT", {"SIZE_TRAIN": [32, 16], "SIZE_TEST": [32, 16]}),
)
PAPER_STREAM_3_OVERRIDES = (
    "MODEL.V2E.EXPLAIN.LOSSES",
    ["MetricDistillationLoss", "GroupPriorLoss", "IndividualPriorLoss", "AttributeLoss"],
)


def build_tiny_config(output_directory, *overrides):
    return load_config(DEMO_CONFIG, [*TINY_OVERRIDES, "OUTPUT_DIR", str(output_directory), *overrides])


def run_steps(trainer, steps):
    for step in steps:
        trainer.iter = step
        trainer.run_step()


def build_train_arguments(output_directory, *extra_arguments):
    """Return the arguments of `v2e` that train the model of `build_tiny_config`."""
    overrides = [*TINY_OVERRIDES, "OUTPUT_DIR", str(output_directory)]
    return ["train", "--config-file", DEMO_CONFIG, *overrides, *map(str, extra_arguments)]


def start_command(arguments, **popen_options):
    """Start `v2e` in a subprocess, with its output captured."""
    command = [sys.executable, "-m", "v2e", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen_options)


def wait_for_command(process, expected_status=0):
    """Assert that `process` exits cleanly with `expected_status`, and return its (stdout, stderr)."""
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == expected_status, stderr
    assert "Traceback" not in stderr
    assert "nanobind: leaked" not in stderr
    return stdout, stderr


def load_saved_weights(path):
    return torch.load(path, weights_only=True)["model"]


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def write_random_image(path, seed=0, size=(16, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 2, 3), np.uint8)
    Image.fromarray(blocks).resize(size).save(path)
    return path


def generate_clustered_features(rng, count, embedding_dim=16, identity_count=12, noise=0.8):
    """Return (features, identities, cameras). The identity centers are the same in every call."""
    identities = rng.integers(identity_count, size=count)
    centers = np.random.default_rng(99).normal(size=(identity_count, embedding_dim))
    features = centers[identities] + noise * rng.normal(size=(count, embedding_dim))
    return features.astype(np.float32), identities, rng.integers(3, size=count)


def assert_gpu_retrieval_equals_cpu(gpu, metric):
    rng = np.random.default_rng(0)
    query = generate_clustered_features(rng, 40)[0]
    gallery = generate_clustered_features(rng, 300)[0]

    def compute_results(gpu):
        similarities = next(iterate_similarity_blocks(query, gallery, metric, gpu))
        reranked = next(Reranker(query, gallery, 20, 6, 0.3, metric, gpu).iterate_similarity_blocks())
        return similarities, reranked, expand_queries(query, gallery, gpu=gpu)[1]

    for gpu_result, cpu_result in zip(compute_results(gpu), compute_results(None)):
        np.testing.assert_allclose(gpu_result, cpu_result, rtol=1e-4, atol=1e-4)


def extract_scores(results):
    """Return the scores and counts of results.json by (test set, key), without intervals, breakdowns and sources."""
    return {
        (name, key): value
        for name, scores in results.items()
        for key, value in scores.items()
        if isinstance(value, (int, float))
    }
