import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from pixel_model import read_directory_bytes
from support import DEMO_CONFIG, REPO_ROOT, TINY_OVERRIDES, build_train_arguments, start_command, wait_for_command

import v2e
from v2e.cli import main
from v2e.cli.entry_point import COMMANDS
from v2e.experiments import reproduce
from v2e.io.images import list_images


def test_import_and_help_do_not_load_torch_or_numpy():
    script = """
import contextlib, sys, v2e, v2e.cli
with contextlib.suppress(SystemExit):
    v2e.cli.main(["--help"])
assert not {"torch", "numpy", "pydantic"} & sys.modules.keys()
import v2e.retrieval.reranking, v2e.retrieval.metrics, v2e.evaluation.comparison
assert not {"torch", "fastreid"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_command_prints_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: v2e {command}")


def test_upstream_script_resolves_v2e_components():
    script = f"""
import collections, sys, v2e
from fastreid.engine import DefaultTrainer
from fastreid.config import get_cfg
from fastreid.data.datasets import DATASET_REGISTRY
from v2e import add_v2e_config
assert "torch._six" not in sys.modules and not hasattr(collections, "Mapping")
cfg = get_cfg()
add_v2e_config(cfg)
cfg.merge_from_file({str(REPO_ROOT / DEMO_CONFIG)!r})
cfg.merge_from_list(["MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", 88])
assert type(DefaultTrainer.build_model(cfg)).__name__ == "V2E"
assert DATASET_REGISTRY.get("AGReIDv2_A2C")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_train_net_evaluates_from_any_directory(trained_run, tmp_path):
    arguments = build_train_arguments(tmp_path, "--eval-only", "MODEL.WEIGHTS", trained_run / "model_final.pth")[1:]
    result = subprocess.run(
        [sys.executable, REPO_ROOT / "tools/train_net.py", *arguments], cwd=tmp_path, capture_output=True
    )
    assert b"AGReIDv2_W2A" in result.stderr
    assert b"Warning" not in result.stderr
    assert (
        json.loads((tmp_path / "results.json").read_text()).keys()
        == json.loads((trained_run / "results.json").read_text()).keys()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["SOLVER.MAX_EPOCHS", 3], "Did you mean 'SOLVER.MAX_EPOCH'"),
        (["SOLVER.MAX_EPOCH"], "KEY VALUE pairs"),
        (["DATASETS.NAMES", "Markett1501"], "Did you mean 'Market1501'"),
        (["DATASETS.TESTS", "MSMT17"], "Dataset MSMT17"),
        (["MODEL.DEVICE", "cuda:9"], "cuda:9"),
        (["MODEL.BACKBONE.TIMM.NAME", "vit_tinyy_patch16_224"], "Did you mean 'vit_tiny_patch16_224'"),
        (["MODEL.META_ARCHITECTURE", "Baseline"], "has no streams 2 and 3"),
        (["MODEL.V2E.EXPLAIN.FROZEN_TARGET", True], "MODEL.WEIGHTS"),
        (["MODEL.LOSSES.NAME", "GroupPriorLoss"], "attribute losses in MODEL.V2E.EXPLAIN.LOSSES"),
        (["SOLVER.OPT", "Adamm"], "Did you mean 'Adam'"),
        (["TEST.METRIC", "cosin"], "Did you mean 'cosine'"),
        (["TEST.PRECISION", "half"], "Unknown precision"),
        (["TEST.RERANK.K1", 0], "TEST.RERANK.K1"),
        (["--resume", "logs/model_0010.pth"], "--resume takes no path"),
        (["--num-machines", 2], "--dist-url"),
    ],
)
def test_train_rejects_invalid_argument_before_training(arguments, message, tmp_path, capsys):
    assert main(build_train_arguments(tmp_path, *arguments)) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.glob("*.pth"))


def test_command_that_loads_model_prints_nothing_after_result(trained_run, crops, tmp_path):
    """Triton, which torch imports, reports the objects that are not freed at exit."""
    _, stderr = wait_for_command(
        start_command(["embed", crops[0], "--weights", trained_run / "model_final.pth", "--output", tmp_path / "v.npz"])
    )
    assert stderr.splitlines()[-1].startswith("Wrote 1 ")


def test_json_commands_print_only_json_on_stdout(trained_run, datasets, tmp_path, capsys):
    weights = ["--weights", str(trained_run / "model_final.pth")]
    directory = datasets / "AG-ReID.v2/query"
    paths = list_images(directory)
    assert main(["embed", str(directory), *weights, "--output", str(tmp_path / "v.npz")]) == 0
    assert main(["index", str(directory), *weights, "--output", str(tmp_path / "g")]) == 0
    assert main(["search", str(tmp_path / "g"), "--image", str(directory), "--top", "2", "--json"]) == 0
    searches = json.loads(capsys.readouterr().out)
    saved = np.load(tmp_path / "v.npz")
    assert [search["hits"][0]["path"] for search in searches] == saved["paths"].tolist() == paths
    assert main(["compare", paths[0], searches[0]["hits"][1]["path"], *weights, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["distance"] == pytest.approx(
        searches[0]["hits"][1]["distance"], abs=1e-3
    )


def test_search_compare_and_info_equal_python_api(model, crops, tmp_path, capsys):
    gallery = v2e.Gallery.build(tmp_path, crops, model)
    assert main(["search", str(tmp_path), "--like", "1", "--camera", "c3", "--since", "2020-01-01", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == [gallery.search(gallery.sighting(1), camera="c3").to_dict()]
    assert main(["compare", *crops[:2], "--gallery", str(tmp_path)]) == main(["info", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{gallery.compare(*crops[:2])}\n{gallery.info()}\n"


def test_output_overwrites_only_file_of_same_kind(model, trained_run, crops, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained_run / "model_final.pth", "w.pth")
    shutil.copy(crops[0], "a.jpg")
    v2e.Gallery.build("g", "a.jpg", model)
    os.mkfifo("pipe.html")
    before = read_directory_bytes(tmp_path)
    commands = (
        "embed a.jpg --weights w.pth --output",
        "search g --like 1 --html",
        "compare a.jpg a.jpg --gallery g --html",
    )
    for command in commands:
        for existing_path in ("w.pth", "a.jpg", "g/gallery.json", "g/gallery.sqlite", "pipe.html", "g"):
            assert main([*command.split(), existing_path]) == 1
            assert f"Error: {existing_path} " in capsys.readouterr().err
    assert read_directory_bytes(tmp_path) == before
    assert [main([*command.split(), command[:5]]) for command in commands * 2] == [0] * 6


@pytest.mark.parametrize(("table", "row_count"), [("table6", 27), ("table7", 4)])
def test_reproduce_lists_existing_configs(table, row_count, capsys):
    assert main(["reproduce", table, "--list"]) == 0
    configs = {line.split()[-1] for line in capsys.readouterr().out.splitlines()}
    assert len(configs) == row_count
    assert all((REPO_ROOT / config).is_file() for config in configs)


@pytest.mark.end_to_end
def test_reproduce_continues_after_failed_row_and_skips_finished_rows(datasets, tmp_path, capsys):
    (tmp_path / "datasets").symlink_to(datasets)
    corrupt_checkpoint = tmp_path / "demo/vit_ep/seed0/model_final.pth"
    corrupt_checkpoint.parent.mkdir(parents=True)
    corrupt_checkpoint.write_text("corrupt")
    command = ["reproduce", "table7", "--dataset", "demo", "--output", tmp_path, *TINY_OVERRIDES, "SOLVER.MAX_EPOCH", 1]
    table, stderr = wait_for_command(start_command(command), expected_status=1)
    assert table.count("not measured") == 8
    assert "ViT+EP (seed 0) failed" in stderr
    corrupt_checkpoint.unlink()
    assert main(list(map(str, command))) == 0
    table, stderr = capsys.readouterr()
    assert stderr.count("already finished") == 3
    assert "not measured" not in table
    for text in (table, *((tmp_path / f"table7_demo.{suffix}").read_text() for suffix in ("md", "tex"))):
        assert "SYNTHETIC DATA" in text
        assert "(80.72, " in text
    complete_csv = (tmp_path / "table7_demo.csv").read_text()
    assert len(complete_csv.splitlines()) == 1 + 4 * 8
    assert "paired differences from ViT" in table

    # A run with different initial weights is rejected, and the complete table is not overwritten.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reproduce, "TABLES", {"table7": reproduce.TABLES["table7"][-1:]})
        assert main(list(map(str, [*command, "MODEL.WEIGHTS", tmp_path / "demo/vit/seed0/model_final.pth"]))) == 1
    assert (tmp_path / "table7_demo.csv").read_text() == complete_csv
    assert "not measured" in (tmp_path / "table7_demo_incomplete.md").read_text()


@pytest.mark.parametrize("config", ["projects/V2E/configs/agreid_v2.yml", "configs/AGReIDv2/bagtricks_R50.yml"])
def test_download_failure_prints_one_line_without_retries(config, tmp_path):
    with socket.socket() as closed_socket:  # bound but not listening, so connections fail
        closed_socket.bind(("127.0.0.1", 0))
        hub_environment = {
            "HF_HUB_OFFLINE": "0",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "NO_PROXY": "*",
        }
        hub_environment["HF_HUB_ETAG_TIMEOUT"] = str(10**10)  # more than a socket accepts
        hub_environment["HF_ENDPOINT"] = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        arguments = ["train", "--config-file", config, "OUTPUT_DIR", tmp_path / "run"]
        _, stderr = wait_for_command(start_command(arguments, env=os.environ | hub_environment), expected_status=1)
    assert len(stderr.splitlines()) == 1
    assert "MODEL.BACKBONE.PRETRAIN_PATH" in stderr
