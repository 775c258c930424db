import gc
import os
import shutil

if "V2E_TEST_HUB" not in os.environ:
    os.environ["HF_HUB_OFFLINE"] = "1"  # only `make test-hub` downloads anything
    os.environ["HF_HUB_CACHE"] = os.environ["HF_ASSETS_CACHE"] = os.path.join(os.devnull, "no-models")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
import v2e  # isort: skip  (makes fastreid importable)
import pytest
from fastreid.data.datasets import DATASET_REGISTRY
from hypothesis import HealthCheck, settings
from support import build_tiny_config
from synthetic_hub import use_hub_cache, write_hub_cache
from synthetic_peta import write_peta

from v2e import plugins
from v2e.compat import registry as compat_registry
from v2e.data.samplers import SAMPLER_REGISTRY
from v2e.data.synthetic import generate_dataset
from v2e.engine.run import run
from v2e.evaluation import SCORER_REGISTRY
from v2e.io.images import list_images
from v2e.modeling import LOSS_REGISTRY
from v2e.modeling.build import REGISTRY_BY_KEY
from v2e.utils.memory import reuse_freed_memory

SLOWEST_TEST_FILES = ("test_tutorial.py", "test_distributed.py")

reuse_freed_memory()
settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    """A read-only datasets root with a small synthetic AG-ReID.v2."""
    return generate_dataset(tmp_path_factory.mktemp("datasets"), 24, 6, images_per_camera=2).parent


@pytest.fixture(autouse=True)
def _datasets_root(datasets, monkeypatch):
    monkeypatch.setenv("FASTREID_DATASETS", str(datasets))


@pytest.fixture
def dataset_copy(datasets, tmp_path, monkeypatch):
    """A writable copy of the synthetic dataset."""
    monkeypatch.setenv("FASTREID_DATASETS", str(tmp_path / "datasets"))
    return shutil.copytree(datasets / "AG-ReID.v2", tmp_path / "datasets" / "AG-ReID.v2")


@pytest.fixture(scope="session")
def trained_run(datasets, tmp_path_factory):
    """The read-only output directory of a short three-stream run."""
    output_directory = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTREID_DATASETS", str(datasets))
        run(build_tiny_config(output_directory, "DATASETS.VALIDATION_IDENTITIES", 16, "SOLVER.MAX_EPOCH", 8))
    return output_directory


@pytest.fixture(scope="session")
def _peta_root(tmp_path_factory):
    return write_peta(tmp_path_factory.mktemp("peta"))


@pytest.fixture
def peta(_peta_root, _datasets_root, monkeypatch):
    """A read-only synthetic PETA, the only dataset in the datasets root."""
    monkeypatch.setenv("FASTREID_DATASETS", str(_peta_root))
    return _peta_root / "PETA dataset"


@pytest.fixture(scope="session")
def model(trained_run):
    return v2e.load(trained_run / "model_final.pth", device="cpu")


@pytest.fixture(scope="session")
def crops(datasets):
    """The paths of the synthetic dataset's gallery images."""
    return list_images(datasets / "AG-ReID.v2/gallery")


@pytest.fixture
def image_directory(datasets, tmp_path):
    """A writable copy of the synthetic dataset's gallery images."""
    return shutil.copytree(datasets / "AG-ReID.v2/gallery", tmp_path / "source/images")


@pytest.fixture
def isolated_registries(monkeypatch):
    """Undo a test's registrations and plugin loads when it ends."""
    for registry in (*REGISTRY_BY_KEY.values(), DATASET_REGISTRY, LOSS_REGISTRY, SAMPLER_REGISTRY, SCORER_REGISTRY):
        monkeypatch.setattr(registry, "_obj_map", dict(compat_registry.get_registry_entries(registry)))
    for module, name in (
        (compat_registry, "module_by_registered_name"),
        (plugins, "_plugin_by_source"),
        (plugins, "_plugin_name_by_module"),
    ):
        monkeypatch.setattr(module, name, dict(getattr(module, name)))


@pytest.fixture(scope="session")
def _hub_cache(tmp_path_factory):
    return write_hub_cache(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def hub(_hub_cache, monkeypatch):
    """A hub cache in which the default model and detector are tiny and have random weights."""
    return use_hub_cache(_hub_cache, monkeypatch)


@pytest.fixture
def detector(monkeypatch):
    """A fake that replaces every detector, and counts its calls."""
    from synthetic_video import ColorDetector  # imports av, which GPU machines do not have

    fake_detector = ColorDetector()
    monkeypatch.setattr("v2e.video.pipeline._load_detector", lambda *_: fake_detector)
    return fake_detector


@pytest.fixture(scope="module")
def browser():
    executable_path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path and "CI" not in os.environ:
        pytest.skip("needs Chromium on PATH or in CHROMIUM")
    from playwright.sync_api import sync_playwright  # GPU machines have no playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that all xdist workers finish at a similar time."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_TEST_FILES)


def pytest_collection_finish():
    gc.set_threshold(200_000)  # otherwise the garbage collector traverses torch's modules repeatedly


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=8, help="how many processes tests/test_soak.py kills")
