"""Build steps that pyproject.toml cannot express: the fast-reid engine and the bundled configs."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
# fastreid's metadata pins torch 1.13.1, so it cannot be an ordinary requirement.
ENGINE_REQUIREMENT = "fastreid==1.4.0 --hash=sha256:6b308165bc29beb69c1df86285797c6cf9105a416e04545ad1376dd67e1a23ee"


def install_engine(target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        requirements = Path(temporary_directory, "engine.txt")
        requirements.write_text(ENGINE_REQUIREMENT)
        options = ["--quiet", "--no-deps", "--no-compile", "--require-hashes", "--target", str(target)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, "-r", str(requirements)], check=True)


def copy_configs(target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    for directory in [ROOT / "configs", *ROOT.glob("projects/*/configs")]:
        shutil.copytree(directory, target / directory.relative_to(ROOT))


class BuildWithEngine(build_py):
    def run(self) -> None:
        super().run()
        package = ROOT / "v2e" if self.editable_mode else Path(self.build_lib, "v2e")
        install_engine(package / "_vendor")
        if not self.editable_mode:
            copy_configs(package / "_bundled")


setup(cmdclass={"build_py": BuildWithEngine})
