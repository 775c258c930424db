"""Find the attributes that observers report reliably, from a CSV file of their answers, or write a blank one."""

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from v2e.cli.arguments import add_json_argument, parse_positive_int
from v2e.errors import format_truncated_list

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("answers", type=Path, metavar="ANSWERS.csv", help="the answer sheet")
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="write study.json and figure3.png here (default: logs/study/ANSWERS)"
    )
    add_json_argument(parser)
    parser.add_argument("--blank", action="store_true", help="write ANSWERS.csv as a blank sheet instead of reading it")
    parser.add_argument(
        "--observers",
        dest="observer_count",
        type=parse_positive_int,
        default=10,
        metavar="N",
        help="for --blank: the number of observers, each with five images (default: %(default)s)",
    )
    parser.add_argument(
        "--pictures",
        dest="image_source",
        choices=("peta", "viper"),
        help="for --blank: sample images from peta, as for the paper's Table IV, or from viper, as for Table V",
    )


def execute_command(args: Namespace) -> None:
    if args.blank:
        _write_blank_sheet(args)
    else:
        _report_study(args)


def _write_blank_sheet(args: Namespace) -> None:
    from v2e.experiments.observer_study.blank_sheet import format_questionnaire, write_blank_sheet

    print(format_questionnaire(write_blank_sheet(args.answers, args.observer_count, args.image_source)))
    logger.info(f"\nWrote {args.answers}. Fill it in with the answers above.")


def _report_study(args: Namespace) -> None:
    from v2e.experiments.observer_study.analysis import analyze_answers
    from v2e.experiments.observer_study.answers import read_answers
    from v2e.experiments.observer_study.summary import format_study_table, plot_scores
    from v2e.io.files import write_json

    study = analyze_answers(read_answers(args.answers))
    output_directory = args.output or Path("logs/study", args.answers.stem)
    write_json(output_directory / "study.json", study.to_dict())
    plot_scores(study, output_directory / "figure3.png")
    print(json.dumps(study.to_dict()) if args.json else format_study_table(study))
    if study.select_all_observers:
        observers = format_truncated_list(study.select_all_observers)
        logger.warning(f"Wrong selections are not penalized, and these observers selected every option: {observers}.")
    logger.info(f"\nWrote figure3.png and study.json, for `v2e zeroshot --distinct`, in {output_directory}")
