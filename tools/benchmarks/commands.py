"""End-to-end times of CLI commands, including process startup, with the demo's small model."""

import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from tools.benchmarks.harness import Case, Setup, Workload

IMAGE_DIRECTORY = "demo/datasets/AG-ReID.v2/gallery"
FIRST_IMAGE = f"{IMAGE_DIRECTORY}/P0100T04041A0/P0100T04041A0C0F31.jpg"
SECOND_IMAGE = f"{IMAGE_DIRECTORY}/P0100T04041A0/P0100T04041A0C3F31.jpg"
# A tenth of the identity directories, as command-line arguments.
SUBSET_DIRECTORIES = " ".join(f"{IMAGE_DIRECTORY}/P01{index // 3:02d}T04041A{index % 3}" for index in range(12))
CHECKPOINT_FILE = "demo/run/model_final.pth"
ANSWERS_FILE = Path(__file__).parents[2] / "projects/AttributeSearch/constructed_answers.csv"
SETUP_COMMANDS = (
    "demo --output demo SOLVER.MAX_EPOCH 1",
    f"export --weights {CHECKPOINT_FILE} --output demo.onnx",
    f"index {IMAGE_DIRECTORY} --weights {CHECKPOINT_FILE} --output by-checkpoint",
    f"index {IMAGE_DIRECTORY} --weights demo.onnx --output by-onnx",
)
# Linux includes the parent's memory in a child's ru_maxrss, so the child prints its VmHWM.
PEAK_MEMORY_SCRIPT = """
import re, sys
from v2e.cli import main
try:
    sys.exit(main())
finally:
    print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024, file=sys.stderr)
"""


def _run_command(command: str, work_directory: Path) -> str:
    """Run `v2e COMMAND`, with a random name in each `{unique_name}` field. Return a note of its peak memory."""
    arguments = shlex.split(command.format(unique_name=os.urandom(4).hex()))
    process = subprocess.run(
        [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments],
        cwd=work_directory,
        check=True,
        capture_output=True,
        text=True,
    )
    return f"peak process memory {process.stderr.split()[-1]} MiB"


def prepare_command(command: str, work_directory: Path) -> Workload:
    if not (work_directory / "by-onnx").exists():
        for setup_command in SETUP_COMMANDS:
            _run_command(setup_command, work_directory)
    return partial(_run_command, command, work_directory)


def prepare_real_data_command(command: str, work_directory: Path) -> Workload:
    """Prepare a command that reads the user's datasets root, which must contain PETA."""
    from v2e.utils.paths import get_datasets_root

    os.environ["FASTREID_DATASETS"] = str(get_datasets_root().absolute())
    return prepare_command(command, work_directory)


def _build_case(name: str, scaling_pair: tuple[Setup, Setup] | None = None, **command_by_label: str) -> Case:
    variants: dict[str, Setup] = {
        label: partial(prepare_command, command) for label, command in command_by_label.items()
    }
    return Case(f"command-{name}", variants, warm_up=False, scaling_pair=scaling_pair)


def _build_model_format_case(name: str, command: str, scaling_pair: tuple[Setup, Setup] | None = None) -> Case:
    return _build_case(
        name, scaling_pair, onnx=f"{command} --weights demo.onnx", checkpoint=f"{command} --weights {CHECKPOINT_FILE}"
    )


def _build_scaling_pair(command: str, small: object, large: object) -> tuple[Setup, Setup]:
    """Return the setups of `command` with `small`, and with `large`, substituted for SIZE."""
    return (
        partial(prepare_command, command.replace("SIZE", str(small))),
        partial(prepare_command, command.replace("SIZE", str(large))),
    )


CASES = [
    _build_case("help", v2e="--help"),
    _build_model_format_case(
        "index",
        f"index {IMAGE_DIRECTORY} --output {{unique_name}}",
        _build_scaling_pair(
            "index SIZE --output {unique_name} --weights demo.onnx", SUBSET_DIRECTORIES, IMAGE_DIRECTORY
        ),
    ),
    _build_case(
        "search",
        _build_scaling_pair(f"search by-onnx --image {FIRST_IMAGE} --html page.html --top SIZE", 10, 100),
        onnx=f"search by-onnx --image {FIRST_IMAGE} --html page.html",
        checkpoint=f"search by-checkpoint --image {FIRST_IMAGE} --html page.html",
    ),
    _build_case("describe", v2e="search by-checkpoint --describe 'female, hoodie, no beard' --html page.html"),
    _build_model_format_case("compare", f"compare {FIRST_IMAGE} {SECOND_IMAGE} --html page.html"),
    _build_case("study", v2e=f"study {shlex.quote(str(ANSWERS_FILE))} --output study"),
    _build_case("report", v2e="demo --output demo SOLVER.MAX_EPOCH 1"),  # a finished run is only evaluated and reported
    Case(
        "command-zeroshot",
        {
            name: partial(prepare_real_data_command, f"zeroshot {name} --weights demo.onnx")
            for name in ("viper", "prid")
        },
        repeat_count=1,
        warm_up=False,
        is_slow=True,
    ),
]
