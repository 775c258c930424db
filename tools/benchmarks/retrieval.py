"""Benchmarks of evaluation and re-ranking on precomputed embeddings."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tools.benchmarks.configs import has_gpu
from tools.benchmarks.harness import Case, Workload
from tools.benchmarks.inputs import generate_embeddings

if TYPE_CHECKING:
    from torch import Tensor

    from v2e.retrieval.gpu import GpuDevice


class ProblemSize(NamedTuple):
    query_count: int
    gallery_count: int
    embedding_dim: int = 768


# Query identities, gallery identities, query cameras and gallery cameras.
Labels = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
SizedSetup = Callable[[ProblemSize, Path], Workload]
MARKET_SIZE = ProblemSize(3368, 15913)
AGREID_SIZE = ProblemSize(1811, 14362)


def _generate_problem(size: ProblemSize) -> tuple[np.ndarray, np.ndarray, Labels]:
    """Return the query embeddings, the gallery embeddings and their labels."""
    identity_count = size.gallery_count // 21
    query, query_ids, query_cameras = generate_embeddings(size.query_count, identity_count, 1, size.embedding_dim)
    gallery, gallery_ids, gallery_cameras = generate_embeddings(
        size.gallery_count, identity_count, 2, size.embedding_dim
    )
    return query, gallery, (query_ids, gallery_ids, query_cameras, gallery_cameras)


def prepare_v2e_evaluation(size: ProblemSize, _work_directory: Path) -> Workload:
    from v2e.retrieval import evaluate

    query, gallery, labels = _generate_problem(size)
    return lambda: f"mAP {evaluate(query, gallery, *labels).mAP:.6f}"


def build_upstream_scorer(work_directory: Path) -> Callable[..., float]:
    """Compile upstream's Cython evaluator. Return (query, gallery, *labels) -> mAP, with upstream's distances."""
    import pyximport
    import torch

    pyximport.install(build_dir=str(work_directory), setup_args={"include_dirs": np.get_include()}, language_level=3)
    from fastreid.evaluation.rank_cylib.rank_cy import evaluate_cy
    from fastreid.utils.compute_dist import build_dist

    def compute_map(query: "np.ndarray | Tensor", gallery: "np.ndarray | Tensor", *labels: np.ndarray) -> float:
        distances = build_dist(torch.as_tensor(query), torch.as_tensor(gallery), "cosine")
        return float(np.mean(evaluate_cy(distances, *labels, 50, False)[1]))

    return compute_map


def prepare_upstream_evaluation(size: ProblemSize, work_directory: Path) -> Workload:
    compute_map = build_upstream_scorer(work_directory)
    query, gallery, labels = _generate_problem(size)
    return lambda: f"mAP {compute_map(query, gallery, *labels):.6f}"


def prepare_matrix_product(size: ProblemSize, _work_directory: Path) -> Workload:
    query, gallery, _ = _generate_problem(size)
    return lambda: query @ gallery.T


def prepare_v2e_reranking(size: ProblemSize, _work_directory: Path) -> Workload:
    from v2e.retrieval import rerank

    query, gallery, _ = _generate_problem(size)
    return lambda: f"mean {rerank(query, gallery).mean(dtype=np.float64):.7f}"


def prepare_upstream_reranking(size: ProblemSize, _work_directory: Path) -> Workload:
    from fastreid.evaluation.rerank import re_ranking

    query, gallery, _ = _generate_problem(size)
    pairs = ((query, gallery), (query, query), (gallery, gallery))
    return lambda: f"mean {re_ranking(*(1 - left @ right.T for left, right in pairs)).mean(dtype=np.float64):.7f}"


def prepare_upstream_jaccard(size: ProblemSize, _work_directory: Path) -> Workload:
    """Time the Jaccard distances of upstream's TEST.RERANK, with its CPU search."""
    import torch
    from fastreid.utils.compute_dist import compute_jaccard_distance

    embeddings = torch.from_numpy(np.concatenate(_generate_problem(size)[:2]))
    return lambda: compute_jaccard_distance(embeddings, search_option=3)


def prepare_v2e_pipeline(size: ProblemSize, _work_directory: Path) -> Workload:
    """Time query expansion, re-ranking and scoring together."""
    from v2e.retrieval import expand_queries
    from v2e.retrieval.metrics import GroundTruth, score_blocks
    from v2e.retrieval.reranking import Reranker

    query, gallery, labels = _generate_problem(size)
    return lambda: score_blocks(
        Reranker(*expand_queries(query, gallery), 20, 6, 0.3).iterate_similarity_blocks(), GroundTruth(*labels)
    )


def _generate_problem_on_device(size: ProblemSize) -> tuple[Any, Any, Labels, "GpuDevice | None"]:
    """Return the query and gallery tensors on a model's device, their labels, and that model's GPU if any."""
    import torch

    from v2e.modeling.embedder import get_model_gpu

    device = "cuda" if has_gpu() else "cpu"
    query, gallery, labels = _generate_problem(size)
    gpu = get_model_gpu(torch.nn.Linear(1, 1, device=device))
    return torch.from_numpy(query).to(device), torch.from_numpy(gallery).to(device), labels, gpu


def prepare_v2e_gpu_evaluation(size: ProblemSize, _work_directory: Path) -> Workload:
    from v2e.retrieval.metrics import GroundTruth, score_blocks
    from v2e.retrieval.similarity import iterate_similarity_blocks

    query, gallery, labels, gpu = _generate_problem_on_device(size)

    def compute_map() -> str:
        blocks = iterate_similarity_blocks(query, gallery, gpu=gpu)
        return f"mAP {score_blocks(blocks, GroundTruth(*labels)).mAP:.6f}"

    return compute_map


def prepare_upstream_gpu_evaluation(size: ProblemSize, work_directory: Path) -> Workload:
    """Include the copy to the host, which upstream's evaluator makes first."""
    compute_map = build_upstream_scorer(work_directory)
    query, gallery, labels, _ = _generate_problem_on_device(size)
    return lambda: f"mAP {compute_map(query.cpu(), gallery.cpu(), *labels):.6f}"


def prepare_v2e_gpu_reranking(size: ProblemSize, _work_directory: Path) -> Workload:
    from v2e.retrieval.reranking import Reranker

    query, gallery, _, gpu = _generate_problem_on_device(size)

    def compute_mean_distance() -> str:
        blocks = Reranker(query.cpu(), gallery.cpu(), 20, 6, 0.3, gpu=gpu).iterate_similarity_blocks()
        return f"mean {-sum(block.sum(dtype=np.float64) for block in blocks) / (len(query) * len(gallery)):.7f}"

    return compute_mean_distance


def _build_case(
    name: str,
    size: ProblemSize,
    setups: Mapping[str, SizedSetup],
    scaling_sizes: tuple[ProblemSize, ProblemSize] | None = None,
    **options: Any,
) -> Case:
    """Bind `size` to each of `setups`, and `scaling_sizes` to the one labeled "v2e". `options` go to `Case`."""
    if scaling_sizes is not None:
        options["scaling_pair"] = tuple(partial(setups["v2e"], scaling_size) for scaling_size in scaling_sizes)
    return Case(name, {label: partial(setup, size) for label, setup in setups.items()}, **options)


def _build_large_case(name: str, size: ProblemSize, setup: SizedSetup) -> Case:
    return _build_case(name, size, {"v2e": setup}, repeat_count=1, warm_up=False, is_slow=True)


EVALUATION_SETUPS: dict[str, SizedSetup] = {
    "v2e": prepare_v2e_evaluation,
    "upstream": prepare_upstream_evaluation,
    "matrix product": prepare_matrix_product,
}
RERANKING_SETUPS: dict[str, SizedSetup] = {
    "v2e": prepare_v2e_reranking,
    "re_ranking": prepare_upstream_reranking,
    "upstream Jaccard": prepare_upstream_jaccard,
}
CASES = [
    _build_case("evaluate-small", ProblemSize(300, 1500), EVALUATION_SETUPS, repeat_count=9),
    _build_case(
        "evaluate-agreid", AGREID_SIZE, EVALUATION_SETUPS, (AGREID_SIZE, ProblemSize(1811, 143_620)), repeat_count=5
    ),
    _build_case(
        "evaluate-market", MARKET_SIZE, EVALUATION_SETUPS, (MARKET_SIZE, ProblemSize(3368, 159_130)), repeat_count=5
    ),
    _build_large_case("evaluate-million", ProblemSize(10_000, 1_000_000), prepare_v2e_evaluation),
    _build_large_case("evaluate-million-tenth", ProblemSize(10_000, 100_000), prepare_v2e_evaluation),
    _build_case("rerank-small", ProblemSize(200, 1400), RERANKING_SETUPS, repeat_count=1),
    _build_case(
        "rerank-16k",
        AGREID_SIZE,
        RERANKING_SETUPS,
        (ProblemSize(181, 1436), AGREID_SIZE),
        repeat_count=1,
        warm_up=False,
    ),
    _build_case(
        "gpu-evaluate",
        MARKET_SIZE,
        {"v2e": prepare_v2e_gpu_evaluation, "upstream": prepare_upstream_gpu_evaluation},
        is_slow=True,
    ),
    _build_case(
        "gpu-rerank",
        AGREID_SIZE,
        {
            "v2e": prepare_v2e_gpu_reranking,
            "v2e on the CPU": prepare_v2e_reranking,
            "upstream": prepare_upstream_reranking,
        },
        repeat_count=1,
        is_slow=True,
    ),
    _build_large_case("rerank-160k", ProblemSize(18_000, 142_000, 128), prepare_v2e_pipeline),
    _build_large_case("rerank-160k-tenth", ProblemSize(1800, 14_200, 128), prepare_v2e_pipeline),
]
