"""A CSV dataset: one image per row, with its identity and optionally its camera, split, attributes and metadata."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from v2e.data.datasets.base import AttributeLabels, Sample
from v2e.data.datasets.custom.base import SPLIT_BY_ALIAS, SPLITS, UNASSIGNED_SPLIT, CustomDataset
from v2e.data.datasets.custom.columns import BOOLEAN_ALIASES, COLUMN_ALIASES, ColumnRoles, classify_columns
from v2e.data.views import AERIAL_VIEW, GROUND_VIEW, UNKNOWN_VIEW
from v2e.errors import DatasetError, FileFormatError, create_unknown_name_error, format_truncated_list
from v2e.io.manifest_columns import MISSING_VALUES, REFORMATTED_LABEL_PATTERN, normalize_label, resolve_cell_path
from v2e.io.tables import TableRow, normalize_column_name, read_table
from v2e.structures.attributes import Attribute, AttributeSchema

VIEW_BY_ALIAS = {
    "aerial": AERIAL_VIEW,
    "drone": AERIAL_VIEW,
    "uav": AERIAL_VIEW,
    "ground": GROUND_VIEW,
    "cctv": GROUND_VIEW,
}


class CsvDataset(CustomDataset):
    """The images in the CSV file `path`. By default, `attribute_columns` are those whose names describe appearance."""

    def __init__(self, path: Path, attribute_columns: Sequence[str] = (), **kwargs: Any) -> None:
        self.attribute_columns = attribute_columns
        super().__init__(path, **kwargs)

    @cached_property
    def column_roles(self) -> ColumnRoles:
        return classify_columns(self._values_by_column, self.attribute_columns, self.path)

    def describe_columns(self) -> str:
        """Return a log line with the role of each column."""
        roles = self.column_roles
        columns_by_role = {
            "camera": roles.camera,
            "split": roles.split,
            "attributes": ", ".join(roles.attributes),
            "metadata, which is not used for training unless DATASETS.ATTRIBUTES names it": ", ".join(roles.metadata),
        }
        summary = "; ".join(f"{role}: {columns or 'none'}" for role, columns in columns_by_role.items())
        return f"Columns of {self.path.name}. {summary}"

    def list_samples(self) -> dict[str, list[Sample]]:
        samples_by_split = defaultdict(list)
        for image_path, row in self._row_by_path.items():
            split = self._parse_split(row)
            samples_by_split[split].append(Sample(image_path, self._parse_identity(row), self._get_camera(image_path)))
        return samples_by_split

    def load_attribute_labels(self) -> AttributeLabels:
        attributes = []
        boolean_groups = set()
        for group in self.column_roles.attributes:
            if {BOOLEAN_ALIASES.get(value, value) for value in self._values_by_column[group]} <= {"yes", "no"}:
                boolean_groups.add(group)
                attributes.append(Attribute(group, "yes", "no"))
            else:
                attributes += [Attribute(group, value) for value in sorted(self._values_by_column[group])]
        if not attributes:
            raise DatasetError(f"{self.path} has no attribute columns.")
        schema = AttributeSchema(tuple(attributes))

        def get_values(image_path: str) -> np.ndarray:
            value_by_group = {
                group: BOOLEAN_ALIASES.get(value, value) if group in boolean_groups else value
                for group, value in self._get_present_values(image_path, self.column_roles.attributes).items()
            }
            return schema.encode_values(value_by_group)

        return AttributeLabels(schema, get_values)

    def get_image_metadata(self, path: str) -> dict[str, str]:
        return self._get_present_values(path, self.column_roles.metadata)

    def get_view(self, camera: str) -> str:
        return self._view_by_camera.get(camera, UNKNOWN_VIEW)

    def _parse_split(self, row: TableRow) -> str:
        if self.column_roles.split is None:
            return UNASSIGNED_SPLIT
        alias = normalize_column_name(row.cells[self.column_roles.split])
        if alias not in SPLIT_BY_ALIAS:
            raise FileFormatError(
                f"{self.path}, line {row.line_number}: {create_unknown_name_error('split', alias, SPLITS)}"
            )
        return SPLIT_BY_ALIAS[alias]

    def _parse_identity(self, row: TableRow) -> str:
        cell = row.cells["identity"]
        identity = normalize_label(cell)
        if REFORMATTED_LABEL_PATTERN.fullmatch(identity):
            raise FileFormatError(
                f"{self.path}, line {row.line_number}: the identity {cell!r} was probably reformatted by a "
                "spreadsheet. Save that column as text."
            )
        if identity in MISSING_VALUES:  # otherwise, all unidentified images would form one identity
            raise FileFormatError(f"{self.path}, line {row.line_number}: {cell!r} is not an identity. Remove that row.")
        return identity

    def _get_camera(self, image_path: str) -> str:
        column = self.column_roles.camera
        if column is None:
            return image_path
        return self._get_present_values(image_path, [column]).get(column, image_path)

    def _get_present_values(self, image_path: str, columns: Sequence[str]) -> dict[str, str]:
        """Return the image's normalized value for each of `columns` in which it is not missing."""
        values = {column: normalize_label(self._row_by_path[image_path].cells.get(column, "")) for column in columns}
        return {column: value for column, value in values.items() if value not in MISSING_VALUES}

    @cached_property
    def _view_by_camera(self) -> dict[str, str]:
        view_by_camera = {}
        for image_path, row in self._row_by_path.items():
            view = VIEW_BY_ALIAS.get(normalize_label(row.cells.get("view", "")))
            if view:
                view_by_camera[image_path] = view  # `assign_unique_cameras` uses the path as the camera
                view_by_camera[self._get_camera(image_path)] = view
        return view_by_camera

    @cached_property
    def _values_by_column(self) -> dict[str, set[str]]:
        cells_by_column = defaultdict(set)
        for row in self._row_by_path.values():
            for column, cell in row.cells.items():
                cells_by_column[column].add(cell)
        return {
            column: set() if column in COLUMN_ALIASES else set(map(normalize_label, cells)).difference(MISSING_VALUES)
            for column, cells in cells_by_column.items()
        }

    @cached_property
    def _row_by_path(self) -> dict[str, TableRow]:
        row_by_path: dict[str, TableRow] = {}
        for row in read_table(self.path, required_columns=("path", "identity"), column_aliases=COLUMN_ALIASES):
            image_path = resolve_cell_path(row.cells["path"], self.path.parent)
            first_row = row_by_path.setdefault(image_path, row)
            if first_row.cells != row.cells:
                raise DatasetError(
                    f"{self.path}: lines {first_row.line_number} and {row.line_number} label {image_path} differently."
                )
        missing_images = [
            f"{image_path} (line {row.line_number})"
            for image_path, row in row_by_path.items()
            if not os.path.isfile(image_path)
        ]
        if missing_images:
            raise DatasetError(f"{self.path} lists images that do not exist: {format_truncated_list(missing_images)}.")
        return row_by_path
