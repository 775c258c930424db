import argparse
import tempfile
from pathlib import Path

from tools.benchmarks import commands, default_model, embedding, gallery, loading, retrieval, training
from tools.benchmarks.harness import Case, measure_variant

MODULES = (retrieval, loading, training, embedding, gallery, default_model, commands)
CASES = [case for module in MODULES for case in module.CASES]


def run_case(case: Case, work_directory: Path) -> None:
    """Measure and print each variant of `case`, and then its scaling."""
    reference_seconds = None
    for label, setup in case.variants.items():
        result = measure_variant(setup, case, work_directory)
        if reference_seconds is None:
            reference_seconds = result.seconds
            ratio = ""
        else:
            ratio = f"{result.seconds / reference_seconds:5.2f}x"
        measurements = f"{result.seconds:9.3f} s {ratio:>7} {result.extra_mib:+7.0f} MiB"
        print(f"{case.name:<22} {label:<16} {measurements}  {result.note}", flush=True)
    if case.scaling_pair:
        small, large = (measure_variant(setup, case, work_directory) for setup in case.scaling_pair)
        durations = f"{small.seconds:.3f} s to {large.seconds:.3f} s ({large.seconds / small.seconds:.1f}x)"
        memory = f"{small.extra_mib:.0f} to {large.extra_mib:.0f} MiB"
        print(f"{case.name:<22} ten times the size: {durations}, {memory}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Time v2e against upstream fast-reid. Models run on a GPU if there is one."
    )
    parser.add_argument("names", nargs="*", help="prefixes of case names; by default, all cases but the slow ones")
    parser.add_argument("--list", action="store_true", help="print the case names")
    args = parser.parse_args()
    if args.names:
        selected_cases = [case for case in CASES if case.name.startswith(tuple(args.names))]
    else:
        selected_cases = [case for case in CASES if not case.is_slow]
    if args.list or not selected_cases:
        print("\n".join(f"{case.name} (slow)" if case.is_slow else case.name for case in CASES))
        return
    with tempfile.TemporaryDirectory() as work_directory:
        for case in selected_cases:
            run_case(case, Path(work_directory))


if __name__ == "__main__":
    main()
