"""The attribute significance study (the paper's Section VII): t-tests of observers' scores against chance level."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from v2e.data.peta_format import QUESTIONS, SCHEMA, Question
from v2e.errors import DatasetError, FileFormatError, V2EError, create_unknown_name_error
from v2e.experiments.observer_study.answers import Answer, AnswerSheet
from v2e.io.format_version import validate_format_version
from v2e.io.serializer import Serializer
from v2e.utils.paths import PathLike, read_text

FORMAT_VERSION = 1
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class ClassSignificance:
    """One row of Table IV. Scores are in percent."""

    number: str  # the question's, such as "Q1"
    group: str
    mean: float
    chance_score: float  # the expected score of a random guess
    standard_error: float
    margin: float  # the half-width of the mean's 95% confidence interval
    t: float | None  # None if all scores are equal
    p: float
    distinct: bool  # whether p < SIGNIFICANCE_LEVEL
    error_rate: float  # the fraction of stated answers that scored 0


@dataclass(frozen=True)
class StudyResult:
    classes: list[ClassSignificance]
    answer_count: int
    observer_count: int
    # The observers who selected every option of a multi-select question. Their scores for it are meaningless,
    # because wrong selections have no penalty.
    select_all_observers: list[str]

    @property
    def distinct_groups(self) -> list[str]:
        return [row.group for row in self.classes if row.distinct]

    def to_dict(self) -> dict[str, Any]:
        values = deepcopy(STUDY_SERIALIZER.to_dict(self))
        values["classes"] = [SIGNIFICANCE_SERIALIZER.to_dict(row) for row in self.classes]
        return {"format_version": FORMAT_VERSION, "distinct": self.distinct_groups, **values}


SIGNIFICANCE_SERIALIZER = Serializer(
    ClassSignificance,
    number="number",
    group="group",
    mean="mean",
    chance_score="chance",
    standard_error="standard_error",
    margin="margin",
    t="t",
    p="p",
    distinct="distinct",
    error_rate="error_rate",
)
STUDY_SERIALIZER = Serializer(
    StudyResult,
    classes="classes",
    answer_count="answers",
    observer_count="observers",
    select_all_observers="tick_everything",
)


def analyze_answers(sheet: AnswerSheet) -> StudyResult:
    if len(sheet.answers) < 2:
        raise DatasetError(f"A t-test needs at least 2 answers, got {len(sheet.answers)}.")
    multi_select_columns = [
        SCHEMA.columns_by_group[question.group] for question in sheet.questions if question.is_multi_select
    ]
    select_all_observers = {
        answer.observer
        for answer in sheet.answers
        if any((answer.response[columns] == 1).all() for columns in multi_select_columns)
    }
    return StudyResult(
        classes=[_compute_significance(question, sheet.answers) for question in sheet.questions],
        answer_count=len(sheet.answers),
        observer_count=len({answer.observer for answer in sheet.answers}),
        select_all_observers=sorted(select_all_observers),
    )


def score_response(question: Question, response: np.ndarray, ground_truth: np.ndarray) -> float:
    """Score one question's columns from 0 to 100, as in Section VII-C. If no option is true, "none" is correct."""
    if np.isnan(response).any():
        return 0.0
    if not ground_truth.any():
        return 0.0 if response.any() else 100.0
    if question.is_multi_select:
        return 100 * float(response[ground_truth].sum() / ground_truth.sum())
    return 100 * float(response[ground_truth].any())


def run_t_test(scores: np.ndarray, chance_score: float) -> tuple[float, float | None, float]:
    """Return (standard error, t, p) of the one-tailed test that the mean of `scores` exceeds `chance_score`."""
    if np.ptp(scores) == 0:
        return 0.0, None, 0.0 if scores[0] > chance_score else 1.0
    standard_error = float(scores.std(ddof=1) / np.sqrt(len(scores)))
    t = float(scores.mean() - chance_score) / standard_error
    return standard_error, t, float(stdtr(len(scores) - 1, -t))


def read_study_file(path: PathLike) -> tuple[list[str], dict[str, float]]:
    """Return the distinct groups of a study.json, and the error rate of each group."""
    try:
        text = read_text(path)
        study = json.loads(text)
        validate_format_version(study["format_version"], FORMAT_VERSION, "study", path)
        distinct_groups = [str(group) for group in study["distinct"]]
        error_rates = {row["group"]: float(row["error_rate"]) for row in study["classes"]}
    except V2EError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise FileFormatError(f"{path} is not a study.json from `v2e study`; it starts with {text[:30]!r}.") from None
    for group in distinct_groups:
        if group not in SCHEMA.columns_by_group:
            name_error = create_unknown_name_error("class", group, (question.group for question in QUESTIONS))
            raise FileFormatError(f"{path}: {name_error}")
    if not distinct_groups or not all(0 <= rate <= 1 for rate in error_rates.values()):
        raise FileFormatError(f'{path} must have at least one class in "distinct", and each "error_rate" from 0 to 1.')
    return distinct_groups, error_rates


def _compute_significance(question: Question, answers: Sequence[Answer]) -> ClassSignificance:
    columns = SCHEMA.columns_by_group[question.group]
    scores = np.array(
        [score_response(question, answer.response[columns], answer.ground_truth[columns]) for answer in answers]
    )
    is_stated = np.array([not np.isnan(answer.response[columns]).any() for answer in answers])
    standard_error, t, p = run_t_test(scores, question.chance_level)
    return ClassSignificance(
        number=question.number,
        group=question.group,
        mean=float(scores.mean()),
        chance_score=question.chance_level,
        standard_error=standard_error,
        margin=float(stdtrit(len(scores) - 1, 0.975)) * standard_error,
        t=t,
        p=p,
        distinct=p < SIGNIFICANCE_LEVEL,
        # A pseudocount of 0.5, because a small study cannot establish an error rate of 0.
        error_rate=float((np.sum(scores[is_stated] == 0) + 0.5) / (is_stated.sum() + 1)),
    )
