"""Checks a checkpoint's gallery search, match threshold and ONNX exports on the first test set of its config."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import v2e
from tools.checks.common import collect_labels
from v2e.data.datasets import TestSet, load_test_sets, load_training_set
from v2e.inference.backends.torch_model import TorchModel
from v2e.inference.export import export_onnx
from v2e.inference.model import Model
from v2e.retrieval import evaluate

CHECK_NAMES = ("search", "onnx", "int8")


def check_search(model: Model, test_set: TestSet, work_directory: Path) -> None:
    from fastreid.evaluation.rank import evaluate_rank

    gallery_paths = [sample.path for sample in test_set.gallery]
    gallery = v2e.Gallery.build(work_directory / "gallery", gallery_paths, model, adapt=False)
    query_embeddings = model.embed([sample.path for sample in test_set.query])
    gallery_embeddings = model.embed(gallery_paths)
    labels = collect_labels(test_set.query, test_set.gallery)
    scores = evaluate(query_embeddings, gallery_embeddings, *labels)
    distances = 1 - query_embeddings @ gallery_embeddings.T
    upstream_cmc, upstream_precisions, _ = evaluate_rank(distances, *labels)
    map_error = abs(scores.mAP - np.mean(upstream_precisions))
    cmc_error = abs(scores.cmc - upstream_cmc).max()
    print(f"evaluate: mAP {100 * scores.mAP:.4f}, Rank-1 {100 * scores.cmc[0]:.4f}")
    print(f"difference from upstream: mAP {map_error:.1e}, CMC {cmc_error:.1e}")

    sample_by_path = {str(Path(sample.path).resolve()): sample for sample in test_set.gallery}
    is_top_hit_correct = []
    for query, hits in zip(test_set.query, gallery.search_vectors(query_embeddings, top=100)):
        ranked_samples = (sample_by_path[hit.path] for hit in hits)
        # The protocol ignores images with both the query's identity and its camera.
        top_sample = next(sample for sample in ranked_samples if sample[1:] != query[1:])
        is_top_hit_correct.append(top_sample.identity == query.identity)
    print(f"search: Rank-1 {100 * np.mean(is_top_hit_correct):.4f}")

    if model.match_threshold is not None:
        query_ids, gallery_ids, _, _ = labels
        is_accepted = distances <= model.match_threshold.distance
        is_genuine = query_ids[:, None] == gallery_ids
        is_impostor = ~is_genuine & np.isin(gallery_ids, query_ids)  # excludes distractors, which show no person
        print(
            f"match decision: false matches {is_accepted[is_impostor].mean():.3%}, "
            f"true matches {is_accepted[is_genuine].mean():.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("checks", nargs="+", choices=CHECK_NAMES)
    args = parser.parse_args()
    model = TorchModel(args.weights, "cpu")
    test_set = load_test_sets(model.checkpoint.config)[0]
    query_paths = [sample.path for sample in test_set.query]
    gallery_paths = [sample.path for sample in test_set.gallery]
    with tempfile.TemporaryDirectory() as work_directory:
        onnx_path = Path(work_directory, "model.onnx")
        if "search" in args.checks:
            check_search(model, test_set, Path(work_directory))
        if "onnx" in args.checks:
            export_onnx(args.weights, onnx_path)
            cosines = (v2e.load(onnx_path).embed(query_paths[:100]) * model.embed(query_paths[:100])).sum(1)
            print(f"ONNX: lowest cosine over 100 queries {cosines.min():.7f}")
        if "int8" in args.checks:
            calibration_paths = [sample.path for sample in load_training_set(model.checkpoint.config).samples]
            export_onnx(args.weights, onnx_path, True, calibration_paths)
            labels = collect_labels(test_set.query, test_set.gallery)
            for name, variant in (("checkpoint", model), ("int8", v2e.load(onnx_path))):
                scores = evaluate(variant.embed(query_paths), variant.embed(gallery_paths), *labels)
                print(f"{name}: mAP {100 * scores.mAP:.2f}, Rank-1 {100 * scores.cmc[0]:.2f}")


if __name__ == "__main__":
    main()
