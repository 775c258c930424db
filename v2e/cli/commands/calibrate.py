"""Fit a checkpoint's match threshold, or its attribute classifier for search by description, to your own images."""

from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_model_arguments, load_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        nargs="?",
        metavar="DIR",
        help="fit the threshold to this directory: one subdirectory of images per identity, none used in training",
    )
    parser.add_argument(
        "--attributes", metavar="DATASET", help="fit the attribute classifier to this dataset or labeled CSV file"
    )
    parser.add_argument(
        "--columns",
        nargs="+",
        default=[],
        metavar="NAME",
        help="the CSV file's attribute columns (default: inferred from the file)",
    )
    add_model_arguments(parser)
    parser.add_argument("--output", required=True, metavar="FILE.pth", help="the checkpoint to write")


def execute_command(args: Namespace) -> None:
    from v2e.inference.calibration import calibrate_model

    model = load_model(args)
    threshold = calibrate_model(model, args.directory, args.output, args.attributes, args.columns)
    summaries = [f"{name} {value:.3g}" for name, value in threshold.to_dict().items()] if threshold else []
    if args.attributes and model.attribute_classifier is not None:
        summaries.append(f"attribute classifier for {', '.join(model.attribute_classifier.schema.columns_by_group)}")
    print(f"Wrote {args.output}: {', '.join(summaries)}")
