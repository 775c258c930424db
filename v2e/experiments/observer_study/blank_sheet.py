"""Writes a blank answer sheet, which assigns images to observers, and formats its questionnaire."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from v2e.data.peta_format import DISTINCT_GROUPS, QUESTIONS, Question, find_peta_directory, parse_identity
from v2e.errors import DatasetError, InvalidArgumentError
from v2e.experiments.observer_study.answers import COLUMN_ALIASES
from v2e.io.files import write_text
from v2e.io.images import list_images
from v2e.io.tables import escape_formula
from v2e.utils.paths import PathLike

IMAGES_PER_OBSERVER = 5
# Section VII showed each observer one image from each of five PETA subsets. Section VIII used only VIPeR.
SUBSETS_BY_SOURCE = {
    "peta": ("VIPeR", "CUHK", "PRID", "TownCentre", "i-LID"),
    "viper": ("VIPeR",) * IMAGES_PER_OBSERVER,
}


def write_blank_sheet(path: PathLike, observer_count: int, image_source: str | None = None) -> list[Question]:
    """Write five rows for each observer, and return the sheet's questions.

    `image_source` is "peta" or "viper". If it is None, the image column is blank too.
    """
    if Path(path).exists():
        raise InvalidArgumentError(f"{path} exists and may contain answers. Pass a new path for the blank sheet.")
    questions = [question for question in QUESTIONS if image_source != "viper" or question.group in DISTINCT_GROUPS]
    if image_source:
        images = _sample_images(SUBSETS_BY_SOURCE[image_source] * observer_count)
    else:
        images = [""] * IMAGES_PER_OBSERVER * observer_count
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([*COLUMN_ALIASES, *(question.group for question in questions)])
    for index, image in enumerate(images):
        writer.writerow([index // IMAGES_PER_OBSERVER + 1, escape_formula(image), *[""] * len(questions)])
    write_text(path, buffer.getvalue())
    return questions


def format_questionnaire(questions: Sequence[Question]) -> str:
    lines = []
    for question in questions:
        options = list(question.options)
        if question.has_none_option or question.is_multi_select:
            options.append("none")
        options.append("not sure")
        hint = " (join several with +)" if question.is_multi_select else ""
        lines.append(f"{question.number:<4}{question.group:<15}{', '.join(options)}{hint}")
    return "\n".join(lines)


def _sample_images(subsets: Sequence[str]) -> list[str]:
    """Sample a different identity for each of `subsets`. Use the first camera, since the gallery uses the second."""
    rng = np.random.default_rng(0)
    peta_directory = find_peta_directory()
    unused_names = {}
    for subset in dict.fromkeys(subsets):
        names = [Path(path).name for path in list_images(peta_directory / subset / "archive")]
        name_by_identity = {
            parse_identity(name): name for name in reversed(names) if not name.lower().endswith("_2.bmp")
        }
        if len(name_by_identity) < subsets.count(subset):
            raise DatasetError(f"{subset} has only {len(name_by_identity)} identities. Lower `observer_count`.")
        unused_names[subset] = rng.permutation(list(name_by_identity.values())).tolist()
    return [f"{subset}/archive/{unused_names[subset].pop()}" for subset in subsets]
