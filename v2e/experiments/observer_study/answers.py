"""Reads answer sheets: CSV files with one row for each observer and image, and one column for each question."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

import numpy as np

from v2e.data.peta_format import QUESTIONS, SCHEMA, SUBSETS, Question, parse_identity, read_subset_attributes
from v2e.description.attributes.vocabulary import NO_WORDS, NOT_SURE_WORDS, match_choice, normalize_word
from v2e.errors import FileFormatError, create_unknown_name_error
from v2e.io.tables import TableRow, read_table
from v2e.utils.paths import PathLike

EXPERT_OBSERVER = "expert"  # the observer whose rows are the ground truth
COLUMN_ALIASES = {
    "observer": ("participant", "respondent", "annotator", "observer_id"),
    "image": ("picture", "path", "file", "filename"),
}


class Answer(NamedTuple):
    observer: str
    image: str
    response: np.ndarray  # [44]: 1, 0, or NaN for "not sure" and for questions that the sheet omits
    ground_truth: np.ndarray  # bool [44]


class AnswerSheet(NamedTuple):
    questions: list[Question]
    answers: list[Answer]


def read_answers(path: PathLike) -> AnswerSheet:
    """Read an answer sheet. An image's ground truth is its `expert` row if it has one, and otherwise PETA's labels."""
    rows = read_table(path, tuple(COLUMN_ALIASES), COLUMN_ALIASES)
    question_by_column = _match_question_columns(path, rows[0].cells if rows else ())
    row_by_key: dict[tuple[str, str], TableRow] = {}
    for row in rows:
        if not any(row.cells[column] for column in question_by_column):  # a row that was never filled in
            continue
        image = row.cells["image"].replace("\\", "/").casefold()
        first_row = row_by_key.setdefault((row.cells["observer"].casefold(), image), row)
        if first_row is not row:
            raise FileFormatError(
                f"{path}: lines {first_row.line_number} and {row.line_number} have the same observer and image."
            )

    get_subset_attributes = cache(read_subset_attributes)
    answers = []
    for (observer, image), row in row_by_key.items():
        if observer == EXPERT_OBSERVER:
            continue
        expert_row = row_by_key.get((EXPERT_OBSERVER, image))
        if expert_row is not None:
            ground_truth = _parse_response(path, expert_row, question_by_column, is_expert=True) == 1
        else:
            subset, identity = parse_image_path(image)
            if subset is None or identity not in get_subset_attributes(subset):
                raise FileFormatError(
                    f"{path}, line {row.line_number}: image {row.cells['image']!r} has no ground truth. Name a PETA "
                    f"image, such as VIPeR/000_45_1.bmp, or add a row for it whose observer is {EXPERT_OBSERVER!r}."
                )
            ground_truth = get_subset_attributes(subset)[identity]
        answers.append(Answer(observer, image, _parse_response(path, row, question_by_column), ground_truth))
    if not answers:
        raise FileFormatError(f"{path} has no answers from an observer other than {EXPERT_OBSERVER!r}.")
    return AnswerSheet([question for question in QUESTIONS if question in question_by_column.values()], answers)


def parse_image_path(image_path: str) -> tuple[str | None, str]:
    """Return the PETA subset that a directory of `image_path` names, if any, and the identity in its file name."""
    *directory_names, file_name = image_path.split("/")
    subsets = (match_choice(name, SUBSETS) for name in reversed(directory_names))
    return next(filter(None, subsets), None), parse_identity(file_name)


def _match_question_columns(path: PathLike, columns: Iterable[str]) -> dict[str, Question]:
    """Match columns to questions by name, number or both, as in "Q1 Gender". Ignore others, such as a date."""
    question_by_name = {name: question for question in QUESTIONS for name in (question.group, question.number)}
    question_by_column: dict[str, Question] = {}
    for column in columns:
        name = match_choice(re.sub(r"^(q\d+)\W*_.*", r"\1", column), question_by_name)
        if name is not None:
            question = question_by_name[name]
            if question in question_by_column.values():
                raise FileFormatError(f"{path} has more than one column for the question {question.group!r}.")
            question_by_column[column] = question
        elif get_close_matches(column, SCHEMA.columns_by_group, 1, 0.8):
            raise FileFormatError(f"{path}: {create_unknown_name_error('column', column, SCHEMA.columns_by_group)}")
    if not question_by_column:
        group_names = ", ".join(question.group for question in QUESTIONS)
        raise FileFormatError(f"{path} has no answers under the columns {group_names}.")
    return question_by_column


def _parse_response(
    path: PathLike, row: TableRow, question_by_column: dict[str, Question], is_expert: bool = False
) -> np.ndarray:
    response = np.full(len(SCHEMA), np.nan)
    for column, question in question_by_column.items():
        location = f"{path}, line {row.line_number}, {question.group}"
        cell = row.cells[column]
        if normalize_word(cell) in NOT_SURE_WORDS:
            if is_expert:
                raise FileFormatError(f"{location}: an expert row needs an answer; write 'none' if no option applies.")
            continue
        selected_options = set()
        for word in filter(normalize_word, re.split(r"[+,;|/&]", cell)):
            option = "none" if normalize_word(word) in NO_WORDS else match_choice(word, question.options)
            if option is None:
                name_error = create_unknown_name_error("answer", word.strip(), [*question.options, "none", "not sure"])
                raise FileFormatError(f"{location}: {name_error}")
            selected_options.add(option)
        if len(selected_options) > 1 and ("none" in selected_options or not (question.is_multi_select or is_expert)):
            raise FileFormatError(f"{location}: {cell!r} selects mutually exclusive options.")
        response[SCHEMA.columns_by_group[question.group]] = [option in selected_options for option in question.options]
    return response
