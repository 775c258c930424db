"""Evaluates a baseline checkpoint with only upstream fast-reid's model, dataset reader, transforms and evaluator."""

import argparse
import os

import numpy as np
import torch
from fastreid.data import CommDataset, build, transforms
from fastreid.data.datasets import DATASET_REGISTRY
from fastreid.engine import DefaultPredictor
from fastreid.evaluation.rank import evaluate_rank
from fastreid.utils.compute_dist import build_dist

from v2e.config import apply_overrides, parse_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    weights_path = parser.parse_args().weights
    cfg = parse_config(torch.load(weights_path)["config"], weights_path)
    cfg = apply_overrides(cfg, ["MODEL.WEIGHTS", weights_path])
    dataset = DATASET_REGISTRY.get(cfg.DATASETS.NAMES[0])(root=os.environ.get("FASTREID_DATASETS", "datasets"))
    transform = transforms.build_transforms(cfg, is_train=False)
    images = CommDataset(dataset.query + dataset.gallery, transform, relabel=False)
    predictor = DefaultPredictor(cfg)
    loader = torch.utils.data.DataLoader(images, 64, collate_fn=build.fast_batch_collator)
    embeddings = torch.cat([predictor(batch["images"]) for batch in loader])

    query_count = len(dataset.query)
    distances = build_dist(embeddings[:query_count], embeddings[query_count:], cfg.TEST.METRIC)
    # Upstream's items are (path, identity, camera).
    identities = [np.array([item[1] for item in items]) for items in (dataset.query, dataset.gallery)]
    cameras = [np.array([item[2] for item in items]) for items in (dataset.query, dataset.gallery)]
    cmc, average_precisions, _ = evaluate_rank(distances, *identities, *cameras)
    print(f"Upstream fast-reid: mAP {100 * np.mean(average_precisions):.4f}, Rank-1 {100 * cmc[0]:.4f}")


if __name__ == "__main__":
    main()
