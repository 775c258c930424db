"""Reads embeddings that other code wrote to an .npz file, and matches them to the images of a dataset."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from v2e.data.datasets import TestSet
from v2e.errors import DatasetError, FileFormatError, NotFoundError, V2EError, format_truncated_list
from v2e.evaluation.features import EmbeddingLookup, create_embedding_lookup
from v2e.retrieval.similarity import validate_embeddings
from v2e.utils.paths import PathLike


class FeatureFile:
    """Embeddings by image path. The file may come from another machine, so paths match by longest common suffix."""

    def __init__(self, source: PathLike, image_paths: Sequence[str], embeddings: np.ndarray) -> None:
        self.source = source
        self.image_paths = image_paths
        self.embeddings = embeddings
        self.reversed_components = [_split_reversed(path) for path in image_paths]
        self.rows_by_file_name = defaultdict(list)
        for row, components in enumerate(self.reversed_components):
            self.rows_by_file_name[components[0]].append(row)

    def match_test_sets(self, test_sets: Sequence[TestSet]) -> EmbeddingLookup:
        """Return the embeddings of the images in `test_sets`. Each image must match exactly one embedding."""
        paths = sorted({sample.path for test_set in test_sets for sample in test_set.samples})
        # If images in several directories have the same file name, a row goes only to the longest suffix match.
        matches = sorted(((*self._find_best_match(path), path) for path in paths), key=lambda match: match[1])
        path_by_row = {row: path for row, _, path in matches if row is not None}
        row_by_path = {path: row for row, path in path_by_row.items()}
        missing_paths = [path for path in paths if path not in row_by_path]
        if missing_paths:
            raise DatasetError(
                f"{self.source} has no embedding for {len(missing_paths):,} of {len(paths):,} test images: "
                f"{format_truncated_list(missing_paths, 3)}."
            )
        return create_embedding_lookup(paths, self.embeddings[[row_by_path[path] for path in paths]])

    def _find_best_match(self, path: str) -> tuple[int | None, int]:
        """Return the row whose path shares the most trailing components with `path`, and their count."""
        components = _split_reversed(os.path.abspath(path))
        rows = self.rows_by_file_name.get(components[0], [])
        if not rows:
            return None, 0
        depth = 1
        while depth < len(components):
            deeper_rows = [
                row for row in rows if self.reversed_components[row][depth : depth + 1] == [components[depth]]
            ]
            if not deeper_rows:
                break
            rows = deeper_rows
            depth += 1
        if any(not np.allclose(self.embeddings[row], self.embeddings[rows[0]], atol=1e-4) for row in rows[1:]):
            candidates = format_truncated_list(self.image_paths[row] for row in rows)
            raise DatasetError(f"{self.source} has several different embeddings that match {path}: {candidates}.")
        return rows[0], depth


def _split_reversed(path: str) -> list[str]:
    """Return the components of a POSIX or Windows path, starting with the file name."""
    return [part for part in reversed(path.replace("\\", "/").split("/")) if part != "."] or [""]


def read_feature_file(path: PathLike) -> FeatureFile:
    try:
        with np.load(Path(path).expanduser()) as arrays:
            missing_names = {"vectors", "paths"} - set(arrays)
            if missing_names:
                raise FileFormatError(
                    f"{path} lacks the array {format_truncated_list(sorted(missing_names))}. "
                    f"It has: {format_truncated_list(arrays)}."
                )
            embeddings = validate_embeddings(arrays["vectors"], f"{path}: the")
            image_paths = arrays["paths"]
            if image_paths.shape != (len(embeddings),) or image_paths.dtype.kind not in "SU":
                raise FileFormatError(
                    f'{path}: the array "paths" must have one string for each of the {len(embeddings):,} embeddings.'
                )
            return FeatureFile(path, [os.fsdecode(image_path) for image_path in image_paths.tolist()], embeddings)
    except V2EError:
        raise
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist.") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise FileFormatError(
            f"{path} is not an .npz file of numeric and string arrays ({error}). Write it with "
            "np.savez(file, vectors=embeddings, paths=[str(path) for path in paths])."
        ) from None
