import shutil
import subprocess
import sys
import zipfile

from support import REPO_ROOT


def test_wheel_contains_engine_configs_and_templates(tmp_path):
    ignored_patterns = shutil.ignore_patterns(".*", "_vendor", "logs", "build", "*.egg-info", "__pycache__")
    source = tmp_path / "source"
    for name in ("v2e", "configs", "projects"):
        shutil.copytree(REPO_ROOT / name, source / name, ignore=ignored_patterns)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(REPO_ROOT / name, source)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True)
    site_packages = tmp_path / "site_packages"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site_packages)
    shutil.rmtree(source)

    assert {path.name for path in site_packages.iterdir() if path.suffix != ".dist-info"} == {"v2e"}
    assert list(site_packages.glob("v2e/_vendor/fastreid-1.4.0.dist-info/LICENSE"))
    assert (site_packages / "v2e/report/templates/base.html").is_file()
    assert (site_packages / "v2e/server/static/main.js").is_file()
    script = """
from v2e.config import load_config
import fastreid, os
assert fastreid.__file__.startswith(os.getcwd())
assert load_config("projects/V2E/configs/ablations/vit.yml").INPUT.FLIP.ENABLED
"""
    subprocess.run([sys.executable, "-c", script], cwd=site_packages, check=True)
