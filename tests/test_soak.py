"""Kills real processes at random times. `pytest -m end_to_end tests/test_soak.py --kills 50 -s` is the long form."""

import hashlib
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import time
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from constant_overrides import override_constants
from pixel_model import read_directory_bytes
from support import assert_same_weights, build_train_arguments, extract_scores, load_saved_weights, write_random_image

import v2e
from v2e.checkpoints.checkpoint import Checkpoint
from v2e.data.synthetic.video import generate_videos

pytestmark = pytest.mark.end_to_end
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)

# The fork server preloads the modules, so that signals arrive during the work and not during imports.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED_MODULES = [
    "v2e.engine.launch",
    "v2e.inference.backends.torch_model",
    "v2e.gallery.ingest.pipeline",
    "scipy.cluster",
]
assert all(map(find_spec, PRELOADED_MODULES))  # the fork server ignores a module that does not exist
PROCESS_CONTEXT.set_forkserver_preload([*PRELOADED_MODULES, "unittest.mock"])
COMMAND_SCRIPT = """
import os, sys
from v2e.cli import main
os.environ.update(environment)
override_constants(constants)
sys.exit(main(arguments))
"""
READER_SCRIPT = """
import v2e
long_lived_gallery = v2e.Gallery.open(directory)
while not stop_event.is_set():
    for gallery in (long_lived_gallery, v2e.Gallery.open(directory)):
        (hits,) = gallery.search_vectors(embedding, top=3)
        assert hits[0].id == 1 and hits[0].distance < 0.2 and len({hit.id for hit in hits}) == 3, hits
    stop_event.wait(0.02)
"""
# These commit after every batch, and give a gallery of a few hundred sightings a vector cache.
FREQUENT_COMMITS = {
    "v2e.gallery.ingest.pipeline.COMMIT_INTERVAL_SECONDS": 0,
    "v2e.gallery.ingest.refit.MIN_CACHED_SIGHTINGS": 50,
    "v2e.gallery.ingest.refit.MAX_ALWAYS_REFIT_SIGHTINGS": 0,
}
SHORT_CHUNKS = {"v2e.video.pipeline.CHUNK_SECONDS": 0.02}


def read_scores(directory):
    return extract_scores(json.loads((directory / "results.json").read_text()))


def list_partial_files(directory):
    """Return the files that exist only during a write."""
    return {*directory.glob(".*.partial"), *directory.glob("*-journal")}


def run_until_killed(arguments, timeout=None, rng=None, constants=None):
    """Run a command, and signal it after `timeout` seconds. Return its duration, or None if it was signaled.

    `constants` are module constants to override, by dotted name. Writes are brief, so half of the signals are delayed
    until the next write to the last `Path` in `arguments`.
    """
    script_globals = {
        "arguments": list(map(str, arguments)),
        "environment": dict(os.environ),
        "override_constants": override_constants,
        "constants": constants or {},
    }
    process = PROCESS_CONTEXT.Process(target=exec, args=(COMMAND_SCRIPT, script_globals))
    directory = next(argument for argument in reversed(arguments) if isinstance(argument, Path))
    stale_files = list_partial_files(directory)
    process.start()
    start_time = time.monotonic()
    process.join(timeout)
    waits_for_write = rng is not None and rng.random() < 0.5
    while waits_for_write and process.is_alive() and not list_partial_files(directory) - stale_files:
        pass
    if process.is_alive():
        os.kill(process.pid, rng.choice(SIGNALS))
        process.join()
        return None
    assert process.exitcode == 0
    return time.monotonic() - start_time


@pytest.fixture
def kill_count(request):
    return request.config.getoption("--kills") // 2


def test_killed_training_resumes_to_weights_of_uninterrupted_run(tmp_path, kill_count):
    rng = np.random.default_rng(0)
    kills_by_phase = Counter()

    def build_arguments(directory):
        save_overrides = ["SOLVER.RESUME_MINUTES", 0, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_EPOCH", 4]
        loader_overrides = [
            "DATALOADER.NUM_WORKERS",
            rng.integers(4),
            "DATALOADER.CACHE_FRACTION",
            rng.choice([0, 0.5]),
        ]
        arguments = build_train_arguments("", "--resume", "MODEL.DEVICE", "cpu", *save_overrides, *loader_overrides)
        return [*arguments, "OUTPUT_DIR", directory]

    reference_directory = tmp_path / "uninterrupted"
    full_duration = run_until_killed(build_arguments(reference_directory))
    while kills_by_phase.total() < kill_count:
        directory = tmp_path / f"after{kills_by_phase.total()}"
        directory.mkdir(exist_ok=True)
        saved_step = 0
        while kills_by_phase.total() < kill_count:
            if run_until_killed(build_arguments(directory), rng.uniform(0, full_duration / 2), rng):
                break
            checkpoints = {path.name: Checkpoint.read(path) for path in directory.glob("*.pth")}
            step = checkpoints["resume.pth"].training_state["step"] if "resume.pth" in checkpoints else 0
            assert step >= saved_step or "model_final.pth" in checkpoints
            saved_step = step
            kills_by_phase["during a write" if list_partial_files(directory) else "between writes"] += 1
        run_until_killed(build_arguments(directory))
        for name in ("model_final.pth", "model_0000.pth", "model_0001.pth", "model_0002.pth"):
            assert_same_weights(load_saved_weights(reference_directory / name), load_saved_weights(directory / name))
        assert read_scores(directory) == read_scores(reference_directory)
        steps = [json.loads(line)["iteration"] for line in (directory / "metrics.json").read_text().splitlines()]
        assert steps == sorted(steps)
        assert not list_partial_files(directory)
    print("\nTraining was killed", dict(kills_by_phase))


def write_format_1_gallery(directory, paths, model, weights):
    """Write the files that release 0.2.0 wrote."""
    directory.mkdir()
    signature_dtype = np.dtype([("size", "<i8"), ("modified", "<i8"), ("changed", "<i8"), ("digest", "V16")])
    digests = [hashlib.sha256(Path(path).read_bytes()).digest()[:16] for path in paths]
    signatures = np.array([(0, 0, 0, digest) for digest in digests], signature_dtype)
    names = [os.path.relpath(path, directory).encode() for path in paths]
    files = {"vectors": f"vectors-{'a' * 16}.npy", "pictures": f"pictures-{'a' * 16}.npz", "index": None}
    np.save(directory / files["vectors"], model.embed(paths))
    ends = np.cumsum([len(name) for name in names])
    np.savez(
        directory / files["pictures"], names=np.frombuffer(b"".join(names), np.uint8), ends=ends, stamps=signatures
    )
    files["model"] = Path(shutil.copy(weights, directory / f"model-{model.fingerprint}.pth")).name
    metadata = {
        "format_version": 1,
        "written_in": str(directory),
        "fingerprint": model.fingerprint,
        "generated_data": True,
    }
    (directory / "gallery.json").write_text(json.dumps(metadata | files))


@contextmanager
def run_concurrent_readers(directory, embedding):
    """Search the gallery continuously in two processes, which must get sighting 1 for `embedding` every time."""
    stop_event = PROCESS_CONTEXT.Event()
    script_globals = {"directory": directory, "embedding": embedding, "stop_event": stop_event}
    readers = [PROCESS_CONTEXT.Process(target=exec, args=(READER_SCRIPT, script_globals)) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        yield
    finally:
        stop_event.set()
        for reader in readers:
            reader.join()
    assert [reader.exitcode for reader in readers] == [0, 0]


def test_killed_gallery_writes_lose_no_data_with_concurrent_readers(trained_run, tmp_path, kill_count):
    rng = np.random.default_rng(0)
    weights = trained_run / "model_final.pth"
    model = v2e.load(weights, "cpu")
    seeds = itertools.count()
    kills_by_operation = Counter()
    duration_by_operation = {}

    def write_new_images(name):
        new_seeds = itertools.islice(seeds, 150)
        return [str(write_random_image(tmp_path / name / f"image-{seed:06}.png", seed)) for seed in new_seeds]

    def read_verified_paths(directory):
        """Return the path of each sighting ID, and assert that a search by that image returns the sighting first."""
        gallery = v2e.Gallery.open(directory, model)
        path_by_id = {sighting.id: sighting.path for sighting in gallery.sightings()}
        assert [hits[0].id for hits in gallery.search_each(list(path_by_id.values()), 1)] == list(path_by_id)
        return path_by_id

    def run_and_kill(operation, *arguments):
        """Kill the command at a random time. The first run of each `operation` measures its duration."""
        timeout = rng.uniform(0, 1) * duration_by_operation[operation] if operation in duration_by_operation else None
        duration = run_until_killed(arguments, timeout, rng, FREQUENT_COMMITS)
        duration_by_operation.setdefault(operation, duration)
        if duration is None:
            kills_by_operation[operation] += 1

    initial_paths = write_new_images("initial")
    for round_index in itertools.count():
        min_kill_count = min(kills_by_operation[operation] for operation in ("migrate", "add", "remove"))
        if round_index > 1 and min_kill_count >= max(1, kill_count // 3):
            break
        directory = tmp_path / f"gallery{round_index}"
        added_paths = write_new_images(f"added{round_index}")
        write_format_1_gallery(directory, initial_paths, model, weights)
        with run_concurrent_readers(directory, model.embed(initial_paths[0])):
            run_and_kill("migrate", "index", initial_paths[0], "--output", directory)
            migrated = read_verified_paths(directory)
            assert migrated == dict(enumerate(initial_paths, 1))

            source = os.path.dirname(added_paths[0])
            add_arguments = ["index", source, "--batch-size", 8, "--device", "cpu", "--output", directory]
            run_and_kill("add", *add_arguments)
            partial = read_verified_paths(directory)
            assert migrated.items() <= partial.items()
            run_until_killed(add_arguments, constants=FREQUENT_COMMITS)
            complete = read_verified_paths(directory)
            assert partial.items() <= complete.items()
            assert list(complete.values()) == initial_paths + added_paths

            removed_ids = rng.choice(list(complete)[1:], 20, replace=False).tolist()
            run_and_kill("remove", "remove", directory, "--id", *removed_ids)
            if read_verified_paths(directory) == complete:
                run_until_killed(["remove", directory, "--id", *removed_ids], constants=FREQUENT_COMMITS)
            expected = {sighting_id: path for sighting_id, path in complete.items() if sighting_id not in removed_ids}
            assert read_verified_paths(directory) == expected
            content = read_directory_bytes(directory)
            assert not any(os.path.basename(complete[sighting_id]).encode() in content for sighting_id in removed_ids)
        run_until_killed(["index", initial_paths[0], "--output", directory], constants=FREQUENT_COMMITS)
        assert len([name for name in os.listdir(directory) if name != ".lock"]) == 4
    print("\nGallery writes were killed", dict(kills_by_operation))


def test_killed_video_indexing_resumes_to_sightings_of_uninterrupted_run(trained_run, tmp_path, kill_count):
    video_directory = tmp_path / "videos"
    generate_videos(video_directory)
    rng = np.random.default_rng(0)

    def build_arguments(name):
        (tmp_path / name).mkdir(exist_ok=True)
        options = ["--tracks", video_directory, "--weights", trained_run / "model_final.pth", "--device", "cpu"]
        return ["index", video_directory, *options, "--output", tmp_path / name]

    def read_sightings(name):
        gallery = v2e.Gallery.open(tmp_path / name)
        return [
            (sighting.id, sighting.path, sighting.time, sighting.boxes.tolist(), gallery.thumbnail(sighting.id))
            for sighting in gallery.sightings()
        ]

    full_duration = run_until_killed(build_arguments("uninterrupted"), constants=SHORT_CHUNKS)
    expected = read_sightings("uninterrupted")
    assert len(expected) == 24
    round_indices = itertools.count()
    remaining_kills = kill_count
    while remaining_kills:
        name = f"after{next(round_indices)}"
        while remaining_kills:
            if run_until_killed(build_arguments(name), rng.uniform(0.2, 0.7) * full_duration, rng, SHORT_CHUNKS):
                break
            remaining_kills -= 1
        run_until_killed(build_arguments(name))
        assert read_sightings(name) == expected
