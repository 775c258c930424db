"""Evaluates `Gallery.describe` on the captions of Market-1501's images in CUHK-PEDES (Li et al., CVPR 2017)."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from v2e.errors import DatasetError, FileFormatError, V2EError, format_truncated_list
from v2e.gallery.gallery import Gallery
from v2e.inference.model import Model
from v2e.retrieval.average_precision import compute_average_precision
from v2e.utils.paths import get_datasets_root, read_text

MARKET_DIRECTORIES = ("Market-1501-v15.09.15", "market1501/Market-1501-v15.09.15")
PEDES_DIRECTORY = "CUHK-PEDES"
MARKET_PATH_PREFIX = "Market/"  # of the `file_path` of a Market-1501 image in CUHK-PEDES


def read_descriptions(split: str) -> dict[Path, list[str]]:
    """Return the captions of each image of the identities in Market-1501's "train" or "test" `split`."""
    root = get_datasets_root()
    market_directory = next((root / name for name in MARKET_DIRECTORIES if (root / name / "gt_bbox").is_dir()), None)
    caption_files = sorted((root / PEDES_DIRECTORY).glob("*.json"))
    if market_directory is None or not caption_files:
        raise DatasetError(
            f"The pedes benchmark needs {root / PEDES_DIRECTORY}/*.json and {root / MARKET_DIRECTORIES[0]}/gt_bbox. "
            "See datasets/README.md."
        )
    training_directory = market_directory / "bounding_box_train"
    training_identities = {path.name[:4] for path in training_directory.glob("*.jpg")}
    if not training_identities:
        raise DatasetError(f"{training_directory} has no images. Their names define the training identities.")
    captions_by_path: dict[Path, set[str]] = defaultdict(set)
    for caption_file in caption_files:
        try:
            for record in json.loads(read_text(caption_file)):
                image_name = record["file_path"].removeprefix(MARKET_PATH_PREFIX)
                captions = record["captions"]
                is_in_split = (image_name[:4] in training_identities) == (split == "train")
                if record["file_path"].startswith(MARKET_PATH_PREFIX) and is_in_split:
                    texts = [captions] if isinstance(captions, str) else captions
                    captions_by_path[market_directory / "gt_bbox" / image_name].update(text.strip() for text in texts)
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise FileFormatError(
                f'{caption_file} must be a list of objects with "file_path" and "captions" ({error}).'
            ) from None
    if not captions_by_path:
        raise DatasetError(f"{root / PEDES_DIRECTORY} describes none of Market-1501's {split} identities.")
    return {path: sorted(texts) for path, texts in sorted(captions_by_path.items())}


def run_pedes(model: Model, descriptions: dict[Path, list[str]], device: str | None = None) -> dict[str, float]:
    """Search for each caption. Any image of its identity is a match, and a rejected caption counts as a miss."""
    queries = [(path.name[:4], text) for path, texts in descriptions.items() for text in texts]
    first_match_indices = np.full(len(queries), np.inf)
    average_precisions = np.zeros(len(queries))
    with tempfile.TemporaryDirectory() as gallery_directory:
        gallery = Gallery.build(gallery_directory, descriptions, model, progress=True, device=device)
        if gallery.last_update and gallery.last_update.skipped:
            raise DatasetError(format_truncated_list(gallery.last_update.skipped.values(), 3))
        if gallery.supports_text or not gallery.can_describe:
            gallery.describe("a man")  # raises the errors that do not depend on the caption, which the loop would hide
        for index, (identity, text) in enumerate(tqdm(queries, "Searching", leave=False, disable=None)):
            try:
                hits = gallery.describe(text, top=len(descriptions))
            except V2EError:
                continue
            is_match = np.array([Path(hit.path).name.startswith(identity) for hit in hits])
            first_match_indices[index] = is_match.argmax()
            average_precisions[index] = compute_average_precision(is_match[None])[0]
    per_query_values = {
        **{f"Rank-{rank}": first_match_indices < rank for rank in (1, 5, 10)},
        "mAP": average_precisions,
        "refused": np.isinf(first_match_indices),
    }
    identities = {identity for identity, _ in queries}
    counts = {"descriptions": len(queries), "pictures": len(descriptions), "people": len(identities)}
    return {name: 100 * float(values.mean()) for name, values in per_query_values.items()} | counts


def format_pedes_result(result: dict[str, float]) -> str:
    metrics = ", ".join(f"{name} {result[name]:.1f}" for name in ("Rank-1", "Rank-5", "Rank-10", "mAP"))
    return (
        f"{result['descriptions']:,} descriptions against {result['pictures']:,} images of {result['people']:,} "
        f"identities, in percent:\n{metrics}, rejected {result['refused']:.1f}"
    )
