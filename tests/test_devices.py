"""Device selection and fallbacks, with mocks of the NVIDIA driver, GPU faiss and ONNX Runtime."""

import ctypes
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import faiss
import numpy as np
import onnxruntime
import pytest
import torch
from fake_gpu import use_fake_gpu
from support import REPO_ROOT, assert_gpu_retrieval_equals_cpu, build_tiny_config, build_train_arguments

import v2e
from v2e.cli import main
from v2e.data.datasets import load_test_sets
from v2e.evaluation.scoring import build_default_scorers, score_model
from v2e.inference.backends.onnx_model import ProviderUnavailableError
from v2e.retrieval import evaluate
from v2e.retrieval.gpu import GpuDevice
from v2e.retrieval.similarity import iterate_similarity_blocks
from v2e.utils.device import DeviceUnavailableError, get_default_device, has_nvidia_gpu, validate_device

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
ONNX_EXPORT_PATH = REPO_ROOT / "tests/fixtures/format1/model.onnx"


@pytest.fixture
def install_fake_nvidia_smi(tmp_path, monkeypatch):
    """A function that puts an nvidia-smi with the given output and exit status on PATH."""

    def write_program(output, exit_status=0):
        program_path = tmp_path / "nvidia-smi"
        program_path.write_text(f"#!{sys.executable}\nprint({output!r})\nraise SystemExit({exit_status})")
        program_path.chmod(0o755)
        has_nvidia_gpu.cache_clear()

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield write_program
    has_nvidia_gpu.cache_clear()


@pytest.mark.parametrize(
    ("output", "exit_status"),
    [("NVIDIA A100", 0), ("Failed to initialize NVML: Driver/library version mismatch", 18)],
)
def test_unusable_gpu_stops_training_with_torch_message(output, exit_status, install_fake_nvidia_smi, tmp_path, capsys):
    install_fake_nvidia_smi(output, exit_status)
    with pytest.raises((RuntimeError, AssertionError)) as torch_error:
        torch.ones(1, device="cuda")
    assert main(build_train_arguments(tmp_path / "run")) == 1
    message = capsys.readouterr().err
    assert str(torch_error.value).strip().splitlines()[0] in message
    assert "MODEL.DEVICE cpu" in message


@pytest.mark.parametrize(
    ("output", "exit_status"),
    [("", 0), ("No devices were found", 6), ("NVIDIA-SMI has failed because it couldn't communicate", 9)],
)
def test_default_device_is_cpu_when_driver_reports_no_gpu(output, exit_status, install_fake_nvidia_smi):
    install_fake_nvidia_smi(output, exit_status)
    assert get_default_device() == "cpu"


def test_default_device_is_cpu_when_cuda_visible_devices_is_empty(install_fake_nvidia_smi, monkeypatch):
    install_fake_nvidia_smi("Tesla V100")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert get_default_device() == "cpu"


def test_cpu_training_ignores_unusable_gpu(install_fake_nvidia_smi, tmp_path):
    install_fake_nvidia_smi("Tesla V100")
    assert main(build_train_arguments(tmp_path / "run", "MODEL.DEVICE", "cpu", "SOLVER.MAX_EPOCH", 1)) == 0


def test_load_falls_back_to_cpu_when_gpu_is_unusable(install_fake_nvidia_smi, trained_run, caplog):
    install_fake_nvidia_smi("Tesla V100")
    assert v2e.load(trained_run / "model_final.pth").device.type == "cpu"
    assert "Using the CPU. torch" in caplog.text


def test_validate_device_rejects_gpu_that_cannot_run_a_kernel(install_fake_nvidia_smi, monkeypatch):
    def raise_kernel_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors")

    install_fake_nvidia_smi("GeForce GTX 1080")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    with pytest.raises(DeviceUnavailableError, match="GPU 0: CUDA error: no kernel image is available"):
        validate_device("cuda")


def test_cpu_retrieval_never_queries_faiss_gpu_count(model, crops, tmp_path, monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: pytest.fail("this aborts the process on a driver mismatch"))
    assert evaluate(np.eye(3), np.eye(3), [0, 1, 2], [0, 1, 2], [0] * 3, [1] * 3).mAP == 1
    assert v2e.Gallery.build(tmp_path / "gallery", crops, model).search(crops[3])[0].path == crops[3]


@pytest.fixture
def faiss_gpu_calls(monkeypatch):
    """Replaces GPU faiss with a CPU implementation. The list gets the device index of each call."""
    device_indices = []

    def view_as_array(pointer, shape, element_type=ctypes.c_float):
        return np.ctypeslib.as_array(ctypes.cast(int(pointer), ctypes.POINTER(element_type)), shape)

    def search_on_cpu(_, parameters):
        device_indices.append(parameters.device)
        queries = view_as_array(parameters.queries, (parameters.numQueries, parameters.dims))
        gallery = view_as_array(parameters.vectors, (parameters.numVectors, parameters.dims))
        if parameters.k == -1:
            view_as_array(parameters.outDistances, (len(queries), len(gallery)))[:] = queries @ gallery.T
        else:
            products, rows = faiss.knn(queries, gallery, parameters.k, parameters.metric)
            view_as_array(parameters.outDistances, products.shape)[:] = products
            view_as_array(parameters.outIndices, rows.shape, ctypes.c_int64)[:] = rows

    mocks = {
        "get_num_gpus": lambda: 2,
        "bfKnn": search_on_cpu,
        "GpuDistanceParams": getattr(faiss, "GpuDistanceParams", SimpleNamespace),  # missing in faiss-cpu
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(faiss, name, mock, raising=False)
    monkeypatch.setattr("v2e.retrieval.gpu._create_resources", object)
    return device_indices


@pytest.mark.parametrize(
    ("gpu", "expected_calls"),
    [
        (GpuDevice(1, 2**33, lambda: (8, 0), torch.as_tensor), [1]),
        (GpuDevice(1, 2**29, lambda: (8, 0), torch.as_tensor), []),
        (GpuDevice(0, 2**33, lambda: (6, 1), torch.as_tensor), []),
        (GpuDevice(2, 2**33, lambda: (8, 0), torch.as_tensor), []),
    ],
    ids=["supported", "insufficient memory", "unsupported compute capability", "index unknown to faiss"],
)
def test_faiss_uses_gpu_only_if_supported(gpu, expected_calls, faiss_gpu_calls):
    embeddings = np.eye(3, dtype=np.float32)
    np.testing.assert_allclose(next(iterate_similarity_blocks(embeddings, embeddings, gpu=gpu)), np.eye(3))
    assert faiss_gpu_calls == expected_calls


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_gpu_expansion_and_reranking_equal_cpu(metric, faiss_gpu_calls):
    assert_gpu_retrieval_equals_cpu(GpuDevice(0, 2**33, lambda: (8, 0), torch.as_tensor), metric)
    assert len(faiss_gpu_calls) == 5


def test_evaluation_passes_embeddings_to_faiss_without_host_copy(faiss_gpu_calls, trained_run, tmp_path):
    with use_fake_gpu():
        cfg = build_tiny_config(tmp_path, "DATASETS.TESTS", "AGReIDv2_A2C")
        network = v2e.load(trained_run / "model_final.pth").embedder.model
        evaluation = score_model(cfg, network, load_test_sets(cfg), build_default_scorers(cfg))
        (retrieval,) = evaluation.retrievals
        assert retrieval.gallery_embeddings.is_cuda
        assert not {"query", "gallery"} & vars(retrieval).keys()  # the cached NumPy copies
        expected_map = replace(retrieval, gpu=None).scores.mAP
    assert faiss_gpu_calls == [0]
    assert evaluation.results["AGReIDv2_A2C"]["mAP"] == pytest.approx(100 * expected_map)


def test_gallery_search_uses_gpu_only_for_large_query_batches(faiss_gpu_calls, trained_run, crops, tmp_path):
    with use_fake_gpu(device_count=2):
        model = v2e.load(trained_run / "model_final.pth", "cuda:1")
        gallery = v2e.Gallery.build(tmp_path, crops, model)
        embeddings = model.embed(crops).repeat(8, axis=0)
        expected_ids = [
            gallery.search_vectors(embedding[None], 1, camera="c3")[0][0].id for embedding in embeddings[::8]
        ]
        assert faiss_gpu_calls == []
        assert [hits[0].id for hits in gallery.search_vectors(embeddings, 1, camera="c3")[::8]] == expected_ids
    assert faiss_gpu_calls == [1]


@pytest.fixture
def onnx_preload_calls(monkeypatch):
    """Makes ONNX Runtime list its CUDA provider and fail to start it. The list gets each call of preload_dlls."""
    calls = []
    create_session = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append(True))
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda model, options, providers: create_session(model, options, providers[1:])
    )
    return calls


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_load_raises_if_requested_gpu_fails_to_start(onnx_preload_calls):
    with pytest.raises(ProviderUnavailableError, match="`device`"):
        v2e.load(ONNX_EXPORT_PATH, "cuda")
    assert onnx_preload_calls == [True]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_load_logs_cpu_fallback_if_default_gpu_fails_to_start(onnx_preload_calls, caplog):
    v2e.load(ONNX_EXPORT_PATH)
    assert "Using the CPU" in caplog.text
    assert onnx_preload_calls == [True]
