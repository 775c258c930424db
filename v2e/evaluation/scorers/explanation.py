"""X-mAP, ADRE and the distance fraction of differing attributes, on the query-gallery pairs of a test set."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from v2e.data.datasets import AttributeLabels, Sample, TestSet
from v2e.data.datasets.containers import encode_as_indices
from v2e.errors import DatasetError, V2EError
from v2e.evaluation.features import FeatureExtractor
from v2e.evaluation.scorers.base import SCORER_REGISTRY, Retrieval, Scorer, estimate_percentages
from v2e.modeling.heads.decomposition import Decomposition
from v2e.retrieval.explanation import ExplanationAccumulator

logger = logging.getLogger(__name__)


@SCORER_REGISTRY.register()
class ExplanationScorer(Scorer):
    """Scores all pairs of a fixed sample of labeled images. Skips a test set that lacks the model's attributes."""

    def score(self, retrieval: Retrieval) -> dict[str, Any]:
        test_set = retrieval.test_set
        limits = self.cfg.TEST.EXPLAIN
        if self.metadata.schema is None:
            return {}
        try:
            labels = None if test_set.reader is None else test_set.reader.load_attribute_labels()
            if labels is None or labels.schema != self.metadata.schema:
                raise DatasetError("its attributes are not the ones that the model was trained on.")
            query, query_attributes = _sample_labeled_images(test_set.query, labels, limits.MAX_QUERIES)
            gallery, gallery_attributes = _sample_labeled_images(test_set.gallery, labels, limits.MAX_GALLERY)
        except V2EError as error:
            logger.info(f"No X-mAP or ADRE for {test_set.name}: {error}")
            return {}

        identities = encode_as_indices(sample.identity for sample in query)
        extractor = FeatureExtractor(self.cfg, self.model)
        accumulator = ExplanationAccumulator(gallery_attributes.var(0), identities.max() + 1)
        start = 0
        with extractor.use_inference_mode():
            query_decomposition = Decomposition.concatenate(list(_iterate_decompositions(extractor, test_set, query)))
            for gallery_decomposition in _iterate_decompositions(extractor, test_set, gallery):
                distances, parts = query_decomposition.compute_distances(gallery_decomposition)
                batch_size = distances.shape[1]
                exclusive = np.concatenate(query_attributes[:, None] ^ gallery_attributes[start : start + batch_size])
                accumulator.add_pairs(
                    distances.flatten().cpu().numpy(),
                    parts.flatten(0, 1).cpu().numpy(),
                    exclusive,
                    identities.repeat(batch_size),
                )
                start += batch_size
        return estimate_percentages(accumulator.compute_means())


def _iterate_decompositions(
    extractor: FeatureExtractor, test_set: TestSet, samples: Sequence[Sample]
) -> Iterator[Decomposition]:
    for pixels, labels in extractor.iterate_labeled_batches(test_set, samples):
        yield extractor.embedder.explain(pixels, labels).decomposition


def _sample_labeled_images(
    samples: Sequence[Sample], labels: AttributeLabels, max_count: int
) -> tuple[list[Sample], np.ndarray]:
    """Return up to `max_count` fully labeled samples (all for 0) in a fixed random order, and their bool labels."""
    selected_samples = []
    attribute_rows = []
    for index in np.random.default_rng(0).permutation(len(samples)).tolist():
        values = labels.get_values(samples[index].path)
        if values is None or np.isnan(values).any():
            continue
        selected_samples.append(samples[index])
        attribute_rows.append(values)
        if len(selected_samples) == max_count:
            break
    if not selected_samples:
        raise DatasetError("none of its images has every attribute labeled.")
    return selected_samples, np.stack(attribute_rows).astype(bool)
