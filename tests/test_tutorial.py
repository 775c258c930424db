import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from fastreid.config import get_cfg
from support import REPO_ROOT

from v2e.config import create_default_config, flatten_config


@pytest.mark.end_to_end
def test_tutorial_runs_and_demo_model_converges(tmp_path):
    page = (REPO_ROOT / "docs/tutorial.md").read_text()
    shell_script = "".join(re.findall(r"```bash\n(.*?)```", page, re.S))
    python_script = "".join(re.findall(r"```python\n(.*?)```", page, re.S))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-euc", shell_script], cwd=tmp_path, env=environment, check=True)
    subprocess.run([sys.executable, "-c", python_script], cwd=tmp_path, check=True)
    assert all((tmp_path / name).is_file() for name in ("search.html", "described.html", "compare.html", "vectors.npz"))

    trained_results = json.loads((tmp_path / "demo/run/results.json").read_text())
    (experiment,) = re.findall(r"```python\n(.*?)```", (REPO_ROOT / "docs/api.md").read_text(), re.S)
    subprocess.run([sys.executable, "-c", experiment], cwd=tmp_path, check=True)
    untrained_results = json.loads((tmp_path / "untrained/results.json").read_text())
    assert len(trained_results) == 4
    for name, scores in trained_results.items():
        assert scores["mAP"] > max(60, untrained_results[name]["mAP"] + 30)
        assert scores["X-mAP_e"] > scores["X-mAP_e blind"] + 8
        assert scores["Differing share"] > scores["Differing share blind"] + 5
        assert scores["Upper attention"] + scores["Lower attention"] > 130
        assert scores["Follows a mirror"] > 40


def test_added_config_keys_are_documented():
    page = (REPO_ROOT / "docs/configuration.md").read_text()
    added_keys = flatten_config(create_default_config()).keys() - flatten_config(get_cfg())
    assert [key for key in added_keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    "page",
    [*REPO_ROOT.glob("*.md"), *REPO_ROOT.glob("d*/*.md"), *REPO_ROOT.glob("projects/*/*.md")],
    ids=lambda path: path.parent.name + path.name,
)
def test_links_and_config_paths_in_docs_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)]
    configs = [REPO_ROOT / path for path in re.findall(r"(?<![\w/])(?:projects|configs)/[\w/-]+\.yml", text)]
    assert [path for path in links + configs if not path.exists()] == []
