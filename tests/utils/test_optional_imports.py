import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import REPO_ROOT

import v2e
from v2e.inference.export import export_onnx
from v2e.utils import optional_imports


@pytest.mark.parametrize("minor_version", [14, 15, 16])
def test_onnxruntime_marker_matches_error_message_version(minor_version):
    project = tomllib.loads((REPO_ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["optional-dependencies"]["onnx"])
    (marker,) = [requirement.marker for requirement in requirements if requirement.name == "onnxruntime"]
    is_installed = marker.evaluate({"python_version": f"3.{minor_version}"})
    assert is_installed == ((3, minor_version) < optional_imports.FIRST_PYTHON_WITHOUT_ONNXRUNTIME)


@pytest.mark.parametrize(
    ("first_unsupported_version", "expected_advice"),
    [((4, 0), "pip install onnx onnxruntime"), ((3, 0), "Python 3.14 environment")],
)
def test_missing_onnxruntime_is_reported_before_weights_are_read(
    first_unsupported_version, expected_advice, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(optional_imports, "FIRST_PYTHON_WITHOUT_ONNXRUNTIME", first_unsupported_version)
    with pytest.raises(optional_imports.MissingExtraError, match=expected_advice):
        export_onnx(tmp_path / "absent.pth", tmp_path / "model.onnx")
    with pytest.raises(optional_imports.MissingExtraError, match=expected_advice):
        v2e.load(REPO_ROOT / "tests/fixtures/format1/model.onnx")
