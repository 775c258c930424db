"""Checks the attribute differences that a comparison reports against a dataset's labels, on query-gallery pairs."""

import argparse
from statistics import fmean

import numpy as np

import v2e
from v2e.data.datasets import load_protocols
from v2e.inference.attribute_differences import MAX_GROUPS_PER_SENTENCE, find_differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("--dataset", default="Market1501")
    parser.add_argument("--pairs", type=int, default=500, help="the number of random pairs")
    args = parser.parse_args()
    model = v2e.load(args.weights)
    test_set = load_protocols(args.dataset)[0]
    assert test_set.reader is not None
    labels = test_set.reader.load_attribute_labels()
    rng = np.random.default_rng(0)
    query_paths, gallery_paths = (
        rng.choice([sample.path for sample in samples if labels.get_values(sample.path) is not None], args.pairs)
        for samples in (test_set.query, test_set.gallery)
    )
    is_true_difference = []  # for each reported difference
    has_correct_values = []
    label_differences = []  # [pairs, groups]
    for pair in zip(query_paths, gallery_paths):
        attributes = np.array([labels.get_values(path) for path in pair], float)
        differs_by_group = {
            group: (attributes[0, columns] != attributes[1, columns]).any()
            for group, columns in labels.schema.columns_by_group.items()
        }
        true_differences = find_differences(labels.schema, np.ones(attributes.shape[1]), attributes)
        true_values = {difference.group: difference.values for difference in true_differences}
        differences = model.compare(*map(str, pair)).differences
        reported = [difference for difference in differences if difference.has_different_values]
        for difference in reported[:MAX_GROUPS_PER_SENTENCE]:
            is_true_difference.append(differs_by_group[difference.group])
            has_correct_values.append(difference.values == true_values[difference.group])
        label_differences.append(list(differs_by_group.values()))
    # The baseline ignores the images, and always reports the groups that differ most often.
    baseline_precision = np.sort(np.mean(label_differences, axis=0))[-MAX_GROUPS_PER_SENTENCE:].mean()
    print(
        f"{len(is_true_difference) / args.pairs:.1f} differences reported per pair. "
        f"{fmean(is_true_difference):.0%} differ in the labels, and {fmean(has_correct_values):.0%} have both values "
        f"correct. Of the {MAX_GROUPS_PER_SENTENCE} groups that differ most often, {baseline_precision:.0%} differ."
    )


if __name__ == "__main__":
    main()
