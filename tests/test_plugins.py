"""Loading plugins through the command line, entry points and `v2e.load_plugin`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fastreid
import pytest
import torch
from fastreid.data.datasets import DATASET_REGISTRY
from support import (
    REPO_ROOT,
    TINY_OVERRIDES,
    build_tiny_config,
    build_train_arguments,
    extract_scores,
    load_saved_weights,
    start_command,
    wait_for_command,
)

import v2e
from v2e import plugins
from v2e.cli import main
from v2e.engine.run import run
from v2e.errors import ConfigError, FileFormatError

EXAMPLE_DIRECTORY = REPO_ROOT / "projects/Example"
EXAMPLE_PLUGIN = EXAMPLE_DIRECTORY / "view_centres.py"
pytestmark = pytest.mark.usefixtures("isolated_registries")


@pytest.mark.end_to_end
def test_example_readme_commands_run(trained_run, tmp_path, monkeypatch, capsys):
    """Runs them on the tests' small dataset. Those that take the plugin run in this process."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained_run, "logs/demo/run")
    plugin_path = shutil.copy(EXAMPLE_PLUGIN, tmp_path / "example_copy.py")
    script = re.search(r"```bash\n(.*?)```", (EXAMPLE_DIRECTORY / "README.md").read_text(), re.S)[1]
    commands = [
        line.replace("$PLUGIN", str(plugin_path)).split()[1:] for line in script.splitlines() if line.startswith("v2e")
    ]
    *plugin_commands, onnx_command = commands
    for command in plugin_commands:
        assert main(command + (TINY_OVERRIDES if command[0] == "train" else [])) == 0
    assert "paired differences from demo/run" in capsys.readouterr().out
    weights = load_saved_weights("logs/example/model_final.pth")
    assert weights["heads.gate.weight"].any()
    assert weights["criterion.ViewCentreLoss.centres"].shape == (24, 24)

    # The remaining commands run in new processes, which have not loaded the plugin.
    checkpoint_scores = extract_scores(json.loads(Path("logs/example/results.json").read_text()))
    output, _ = wait_for_command(start_command([*onnx_command, "--json"]))
    onnx_scores = extract_scores(json.loads(output))
    assert onnx_scores == pytest.approx({key: checkpoint_scores[key] for key in onnx_scores}, abs=1e-3)
    process = start_command(["evaluate", "--weights", "logs/example/model_final.pth"])
    _, errors = wait_for_command(process, expected_status=1)
    assert "plugin example_copy.py for MODEL.HEADS.NAME GatedHead" in errors


@pytest.mark.end_to_end
def test_plugin_is_loaded_in_every_training_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    arguments = ["train", "--plugin", EXAMPLE_PLUGIN, "--config-file", EXAMPLE_DIRECTORY / "configs/demo.yml"]
    arguments += [*TINY_OVERRIDES, "--num-gpus", 2, "MODEL.DEVICE", "cpu", "SOLVER.MAX_EPOCH", 1]
    wait_for_command(start_command([*arguments, "OUTPUT_DIR", tmp_path]))
    assert json.loads((tmp_path / "metrics.json").read_text().splitlines()[0])["loss_view_centre"] > 0


def test_entry_point_plugin_adds_config_key_and_trainer(tmp_path, monkeypatch):
    (tmp_path / "installed_plugin.py").write_text("""
import v2e
def add_config(cfg):
    cfg.CUSTOM_KEY = 1
class Trainer(v2e.Trainer):
    @classmethod
    def test(cls, cfg, model):
        return {"custom_score": cfg.CUSTOM_KEY}
""")
    dist_info_directory = tmp_path / "example-1.dist-info"
    dist_info_directory.mkdir()
    (dist_info_directory / "METADATA").write_text("Name: example\nVersion: 1\n")
    (dist_info_directory / "entry_points.txt").write_text("[v2e.plugins]\nexample = installed_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_list_entry_point_modules", plugins._list_entry_point_modules.__wrapped__)
    overrides = ("CUSTOM_KEY", 7, "DATASETS.TESTS", "AGReIDv2_A2C", "SOLVER.MAX_EPOCH", 0)
    assert main(build_train_arguments(tmp_path / "run", *overrides)) == 0
    assert json.loads((tmp_path / "run/results.json").read_text()) == {"AGReIDv2_A2C": {"custom_score": 7}}


@pytest.mark.parametrize("source", ["missing.py", "no_such_module"])
def test_missing_plugin_is_reported_by_name(source, tmp_path, capsys):
    assert main(build_train_arguments(tmp_path, "--plugin", source)) == 1
    assert source in capsys.readouterr().err


def test_plugin_overrides_builtin_name_but_not_another_plugin(tmp_path):
    source_code = """
from fastreid.data.datasets import DATASET_REGISTRY
DATASET_REGISTRY.register(type("CARGO", (), {"is_from_plugin": True}))
"""
    for file_name in ("first_cargo.py", "json.py"):  # the second also has the name of an imported module
        (tmp_path / file_name).write_text(source_code)
    v2e.load_plugin(tmp_path / "first_cargo.py")
    assert DATASET_REGISTRY.get("CARGO").is_from_plugin
    with pytest.raises(ConfigError, match=r"first_cargo and json_ .*'CARGO'"):
        v2e.load_plugin(tmp_path / "json.py")


def test_v2e_overrides_name_of_fork_that_is_imported_first(tmp_path):
    fork_directory = shutil.copytree(Path(fastreid.__file__).parent, tmp_path / "fastreid")
    with (fork_directory / "data/datasets/__init__.py").open("a") as file:
        file.write("\nfor name in ('CARGO_AA', 'ForkOnly'):\n    DATASET_REGISTRY.register(type(name, (), {}))\n")
    script = """
import fastreid.modeling
from v2e import add_v2e_config
from fastreid.data.datasets import DATASET_REGISTRY
from fastreid.modeling import META_ARCH_REGISTRY
for entry in (DATASET_REGISTRY.get("CARGO_AA"), DATASET_REGISTRY.get("ForkOnly"), META_ARCH_REGISTRY.get("MGN")):
    print(entry.__module__.partition(".")[0])
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["v2e", "fastreid", "v2e"]


def test_run_with_custom_config_keys_resumes_and_loads(tmp_path):
    cfg = build_tiny_config(tmp_path)
    cfg.defrost()
    cfg.MODEL.HEADS.CUSTOM_RATE = 0.1
    cfg.CUSTOM = type(cfg)({"SIZES": ((1, 2), (3, 4)), "OPTIONAL": None})
    results = run(cfg)
    assert run(cfg, resume=True) == results
    model = v2e.load(tmp_path / "model_final.pth")
    assert model.checkpoint.config.MODEL.HEADS.CUSTOM_RATE == 0.1
    assert model.checkpoint.config.CUSTOM.SIZES == [[1, 2], [3, 4]]
    cfg.MODEL.HEADS.CUSTOM_RATE = 0.2
    with pytest.raises(ConfigError, match="CUSTOM_RATE"):
        run(cfg, resume=True)

    # In a file of a newer v2e, unknown keys could change the model, unless the file lists them as custom keys.
    content = torch.load(tmp_path / "model_final.pth") | {"v2e_version": "99.0"}
    torch.save(content, tmp_path / "newer.pth")
    assert v2e.load(tmp_path / "newer.pth").fingerprint == model.fingerprint
    torch.save(content | {"own_keys": []}, tmp_path / "newer.pth")
    with pytest.raises(FileFormatError, match=r"v2e 99\.0.*CUSTOM_RATE"):
        v2e.load(tmp_path / "newer.pth")
