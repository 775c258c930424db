"""The work of the commands that take more than one library call. Each function imports only what it needs."""

import os
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from v2e.cli.arguments import load_model
from v2e.errors import InvalidArgumentError, V2EError
from v2e.utils.memory import pause_garbage_collection

if TYPE_CHECKING:
    from v2e.gallery.gallery import Gallery
    from v2e.gallery.results import SearchResult


def list_pretrained_models() -> list[dict[str, Any]]:
    """Return the JSON rows of `v2e models`: each pretrained model, then the default detector."""
    from v2e.inference.registry import DEFAULT_MODEL, PRETRAINED_MODELS, WEIGHTS_FILE
    from v2e.video.job import DEFAULT_DETECTOR

    entries = [(name, "--weights", spec.repository, spec.description) for name, spec in PRETRAINED_MODELS.items()]
    entries.append((DEFAULT_DETECTOR.name, "--detector", DEFAULT_DETECTOR, "DETR ResNet-50. Detects people in videos."))
    return [
        {
            "name": name,
            "revision": repository.revision,
            "megabytes": repository.size_megabytes,
            "licence": repository.license,
            "repository": repository.name,
            "option": flag,
            "is_default": name in (DEFAULT_MODEL, DEFAULT_DETECTOR.name),
            "is_downloaded": repository.find_cached_file(WEIGHTS_FILE) is not None,
            "about": description,
        }
        for name, flag, repository, description in entries
    ]


def write_embedding_file(args: Namespace) -> tuple[int, int]:
    """Embed the images of `v2e embed` into --output, and return the image count and the embedding dimension."""
    import numpy as np

    from v2e.inference.model import collect_images
    from v2e.io.files import atomic_write, validate_output_path

    validate_output_path(args.output, "an embedding file", _is_embedding_file)
    paths = collect_images(args.images)
    embeddings = load_model(args).embed(paths, args.batch_size, progress=True, cameras=args.cameras, views=args.views)
    with atomic_write(args.output) as file:
        np.savez(file, vectors=embeddings, paths=np.array(paths))
    return len(embeddings), embeddings.shape[1]


def _is_embedding_file(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "vectors.npy").exists()


def search_gallery(gallery: "Gallery", args: Namespace) -> "list[SearchResult[Any]]":
    """Run the query of `v2e search`. A directory gives one result per image, and any other query gives one."""
    options = {name: getattr(args, name) for name in ("top", "rerank", "exact", "camera", "since", "until")}
    positives = list(map(gallery.sighting, args.like))
    negatives = list(map(gallery.sighting, args.unlike))
    description = ", ".join(args.description) if args.description else None
    if description is not None and not (args.image or positives):
        return [gallery.describe(description, unlike=negatives, **options)]
    if not any(map(os.path.isdir, args.image)):
        return [gallery.search([*args.image, *positives], description=description, unlike=negatives, **options)]
    if len(args.image) > 1 or positives or negatives:
        raise InvalidArgumentError(
            "--image takes one directory of queries, or images and sightings of one person, but not both."
        )
    return gallery.search_each(args.image, progress=True, description=description, **options)


def reproduce_table(args: Namespace) -> list[str]:
    """Train and print the table of `v2e reproduce` for each dataset, and return the distinct error messages."""
    from v2e.experiments.reproduce import Reproduction, select_benchmarks

    errors = []
    for benchmark in select_benchmarks(args.table, args.dataset):
        reproduction = Reproduction(
            args.table, benchmark, args.output, args.seeds, args.overrides, args.num_gpus, args.jobs
        )
        try:
            table, failed_rows = reproduction.run()
            print(table)
            errors += [f"{benchmark.name}: {row} failed; its message is above." for row in failed_rows]
        except V2EError as error:
            errors.append(str(error))
    return list(dict.fromkeys(errors))


def run_attribute_benchmark(args: Namespace) -> Any:
    """Validate the flags of `v2e zeroshot` for viper, prid or market, and return the experiment's results."""
    is_table_5_input = args.answers or args.distinct
    table = args.table or (5 if is_table_5_input else 3)
    if (table == 3 and is_table_5_input) or (table == 5 and args.benchmark == "market"):
        raise InvalidArgumentError("--answers and --distinct belong to Table V, which is for viper and prid.")
    if args.weights and args.overrides:
        raise InvalidArgumentError(
            f"With --weights nothing is trained, so these overrides have no effect: {' '.join(args.overrides)}"
        )

    with pause_garbage_collection():
        from v2e.experiments.attribute_search.benchmarks import (
            MarketExperiment,
            TwoCameraExperiment,
            train_default_weights,
        )
        from v2e.inference.factory import load

    experiment = (
        MarketExperiment()
        if args.benchmark == "market"
        else TwoCameraExperiment(args.benchmark, table, args.splits, args.answers, args.distinct)
    )
    weights = args.weights or train_default_weights(args.benchmark, args.overrides)
    return experiment.run(load(weights, args.device, args.config_file))


def run_pedes_benchmark(args: Namespace) -> Any:
    """Validate the flags of `v2e zeroshot pedes`, and return the benchmark's result."""
    from v2e.experiments.attribute_search.pedes import read_descriptions, run_pedes

    if args.overrides or args.table or args.answers or args.distinct:
        raise InvalidArgumentError("pedes takes only --weights, --people and --json.")
    descriptions = read_descriptions(args.split)
    return run_pedes(load_model(args), descriptions, args.device)
