"""The non-editable `.[all]` install on Python 3.15, which `make test-install` creates in build/venv."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import REPO_ROOT

pytestmark = pytest.mark.install
VENV = REPO_ROOT / "build/venv"
WEIGHTS = "demo/run/model_final.pth"
DATASET = "demo/datasets/AG-ReID.v2"


def run_program(directory, name, *arguments, expected_status=0):
    """Run a program of the installed environment in `directory`, where the source tree is not importable."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [VENV / "bin" / name, *arguments]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == expected_status, result.stderr
    assert "Traceback" not in result.stderr
    assert "nanobind" not in result.stderr
    return result


def search_gallery(directory, *arguments):
    (result,) = json.loads(run_program(directory, "v2e", "search", *arguments, "--json").stdout)
    return result


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("installed")
    run_program(directory, "v2e", "demo", "--output", "demo")
    return directory


def test_package_and_extras_import_from_site_packages(tmp_path):
    script = (
        "import v2e, fastreid, av, distributed, onnx, transformers, uvicorn, v2e.server.routes; print(v2e.__file__)"
    )
    package_file = Path(run_program(tmp_path, "python", "-c", script).stdout.strip())
    assert package_file.resolve() == (VENV / "lib/python3.15/site-packages/v2e/__init__.py").resolve()


def test_demo_trains_to_expected_map(demo_directory):
    results = json.loads((demo_directory / "demo/run/results.json").read_text())
    assert len(results) == 4
    assert min(scores["mAP"] for scores in results.values()) > 60


def test_image_gallery_returns_query_identity(demo_directory):
    run_program(demo_directory, "v2e", "index", f"{DATASET}/gallery", "--weights", WEIGHTS, "--output", "gallery")
    query_path = f"{DATASET}/query/P0100T04041A0/P0100T04041A0C0F1.jpg"
    result = search_gallery(demo_directory, "gallery", "--image", query_path)
    assert result["searched"] == len(list((demo_directory / DATASET).glob("gallery/*/*.jpg")))
    assert Path(result["hits"][0]["path"]).parent.name == "P0100T04041A0"


def test_video_gallery_returns_same_track_in_other_camera(demo_directory):
    options = ["--tracks", "demo/footage", "--weights", WEIGHTS, "--output", "video_gallery"]
    run_program(demo_directory, "v2e", "index", "demo/footage", *options)
    gate_hit = search_gallery(demo_directory, "video_gallery", "--like", "1", "--camera", "gate")["hits"][0]
    drone_hit = search_gallery(demo_directory, "video_gallery", "--like", str(gate_hit["id"]), "--camera", "drone")[
        "hits"
    ][0]
    assert (drone_hit["camera"], drone_hit["track"]) == ("drone", gate_hit["track"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["export", "--weights", WEIGHTS, "--output", "model.onnx"],
        [
            "embed",
            f"{DATASET}/query",
            "--weights",
            REPO_ROOT / "tests/fixtures/format1/model.onnx",
            "--output",
            "v.npz",
        ],
    ],
    ids=["export", "load"],
)
def test_onnx_command_reports_missing_runtime(demo_directory, arguments):
    (message,) = run_program(demo_directory, "v2e", *arguments, expected_status=1).stderr.splitlines()
    assert all(term in message for term in ("onnxruntime", "Python 3.15", "Python 3.14"))
    assert not (demo_directory / arguments[-1]).exists()
