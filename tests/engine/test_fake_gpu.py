"""Complete runs under CUDA's device rules, on the fake GPU."""

import json
import signal
from itertools import islice, product

import numpy as np
import pytest
import torch
from fake_gpu import use_fake_gpu
from support import DEMO_CONFIG, build_tiny_config, run_steps

import v2e
from v2e.config import load_config
from v2e.data.synthetic import generate_dataset
from v2e.engine.hooks import TrainingInterrupted
from v2e.engine.run import run
from v2e.engine.trainer import Trainer
from v2e.utils.device import GPUOutOfMemoryError

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU")
SHORT_RUN_OVERRIDES = [
    *("DATASETS", {"NAMES": ["AGReIDv2"], "TESTS": ["AGReIDv2_A2C"], "VALIDATION_IDENTITIES": 0}),
    *("SOLVER", {"IMS_PER_BATCH": 4, "MAX_EPOCH": 1, "FREEZE_ITERS": 1, "WARMUP_ITERS": 1}),
    *("INPUT", {"SIZE_TRAIN": [48, 16], "SIZE_TEST": [48, 16]}, "DATALOADER.NUM_INSTANCE", 2),
    *("MODEL.BACKBONE.PRETRAIN", False),
]
RESNET_18_OVERRIDES = ["MODEL.BACKBONE.DEPTH", "18x", "MODEL.BACKBONE.FEAT_DIM", 512]
CONFIG_BY_MODEL = {
    "V2E": (DEMO_CONFIG, []),
    "BoT": ("configs/AGReIDv2/bagtricks_R50.yml", RESNET_18_OVERRIDES),
    "SBS": (
        "configs/AGReIDv2/sbs_R50.yml",
        [*RESNET_18_OVERRIDES, "MODEL.BACKBONE.WITH_NL", False, "INPUT.AUTOAUG.PROB", 0.5],
    ),
    # SGD without momentum has no optimizer state to save.
    "MGN": ("configs/AGReIDv2/mgn_R50.yml", ["SOLVER.OPT", "SGD", "SOLVER.MOMENTUM", 0.0]),
    "DaRe": ("projects/AttributeSearch/configs/dare.yml", RESNET_18_OVERRIDES),
}


@pytest.fixture
def create_dataset(tmp_path, monkeypatch):
    """A function that writes a synthetic dataset with two test identities, and makes it the default AG-ReID.v2."""

    def write_dataset(train_identity_count):
        directory = generate_dataset(tmp_path / "datasets", train_identity_count, 2, images_per_camera=1)
        monkeypatch.setenv("FASTREID_DATASETS", str(directory.parent))
        return directory

    return write_dataset


def record_step_syncs(trainer, gpu, interrupt_at_step=None):
    """Return a list that gets the sync locations of each step. Raise SIGTERM after step `interrupt_at_step`."""
    syncs_by_step = []
    original_run_step = trainer.run_step

    def run_step():
        gpu.sync_locations.clear()
        original_run_step()
        syncs_by_step.append(list(gpu.sync_locations))
        if trainer.iter == interrupt_at_step:
            signal.raise_signal(signal.SIGTERM)

    trainer.run_step = run_step
    return syncs_by_step


def test_fake_gpu_rejects_host_operations_on_device_tensors():
    with use_fake_gpu() as gpu:
        ones = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="on the CPU and on the GPU"):
            ones + torch.ones(3)
        with pytest.raises(TypeError):
            (2 * ones).numpy()
        assert not gpu.sync_locations


def test_fake_gpu_records_synchronizing_operations():
    with use_fake_gpu() as gpu:
        ones = torch.ones(3, device="cuda")
        assert ones.sum().item() == 3
        assert not ones.cpu().is_cuda
        assert len(ones[ones > 0]) == 3
        assert len(gpu.sync_locations) == 3


# MGN's 70 million parameters cannot be reduced, and the other models cover all of its layer types in float16.
@pytest.mark.parametrize(
    ("model_name", "dtype"),
    [case for case in product(CONFIG_BY_MODEL, ["bfloat16", "float16"]) if case != ("MGN", "float16")],
)
def test_model_trains_resumes_evaluates_and_embeds_on_gpu(model_name, dtype, create_dataset, tmp_path):
    query_directory = create_dataset(4) / "query"
    config_file, overrides = CONFIG_BY_MODEL[model_name]
    with use_fake_gpu(supports_bfloat16=dtype == "bfloat16") as gpu:
        cfg = load_config(config_file, [*SHORT_RUN_OVERRIDES, *overrides, "OUTPUT_DIR", str(tmp_path / "run")])
        trainer = Trainer(cfg)
        syncs_by_step = record_step_syncs(trainer, gpu, interrupt_at_step=1)
        with pytest.raises(TrainingInterrupted):
            trainer.train()
        assert syncs_by_step[1] == []
        results = run(cfg, resume=True)
        model = v2e.load(tmp_path / "run/model_final.pth")
        assert model.device.type == "cuda"
        gpu_embeddings = model.embed(query_directory)

    log = (tmp_path / "run/log.txt").read_text()
    assert f"on cuda in {dtype}" in log
    assert "Resuming after step 2 of 3" in log
    assert "peak memory 1.5 GiB" in log
    assert results["AGReIDv2_A2C"]["queries"] == 2
    cpu_embeddings = v2e.load(tmp_path / "run/model_final.pth").embed(query_directory)
    assert np.einsum("ij,ij->i", gpu_embeddings, cpu_embeddings).min() > 0.99


def test_paper_config_trains_without_synchronizing_in_step(create_dataset, tmp_path):
    """The image size and the embedding dimension are the paper's, with two transformer blocks."""
    create_dataset(2)
    overrides = ["MODEL.BACKBONE.PRETRAIN", False, "SOLVER.IMS_PER_BATCH", 4, "DATALOADER.NUM_INSTANCE", 2]
    overrides += ["MODEL.BACKBONE.TIMM.ARGS.depth", 2, "MODEL.V2E.SHARED_BLOCKS", 1]
    overrides += ["SOLVER.MAX_EPOCH", 2, "DATASETS.TESTS", "AGReIDv2_A2C", "OUTPUT_DIR", str(tmp_path / "run")]
    with use_fake_gpu() as gpu:
        trainer = Trainer(load_config("projects/V2E/configs/agreid_v2.yml", overrides))
        syncs_by_step = record_step_syncs(trainer, gpu)
        assert trainer.train()["AGReIDv2_A2C"]["queries"] == 2
    assert syncs_by_step == [[], []]
    first_metrics = json.loads((tmp_path / "run/metrics.json").read_text().splitlines()[0])
    assert first_metrics["grad_norm"] > 0
    assert first_metrics["peak_memory_gib"] == 1.5


def test_operation_and_upload_counts_do_not_grow_with_batch_size(create_dataset, tmp_path):
    create_dataset(32)

    def count_step_operations(batch_size):
        with use_fake_gpu() as gpu:
            trainer = Trainer(
                build_tiny_config(tmp_path, "SOLVER.IMS_PER_BATCH", batch_size, "INPUT.RPT.ENABLED", True)
            )
            run_steps(trainer, [0])
            list(trainer.data_loader.image_cache.iter_batches([np.arange(len(trainer.dataset))]))  # fills the cache
            trainer.data_loader = trainer.data_loader  # discards the prefetched batches
            run_steps(trainer, [1])
            gpu.reset_counters()
            run_steps(trainer, [2])
        assert gpu.uploaded_bytes < batch_size * 3 * 64 * 32 / 8
        return gpu.operation_count, gpu.upload_count

    assert count_step_operations(24) == count_step_operations(128)


@pytest.mark.parametrize(
    ("free_gib", "overrides", "expected"),
    [
        (2, [], True),
        (1.5, [], False),
        (2, ["DATALOADER.CACHE_FRACTION", 0.0], False),
        (2, ["INPUT.GROWTH", {"HEIGHTS": [32], "UNTIL": [0.5]}], False),
    ],
    ids=["fits", "insufficient memory", "cache disabled", "progressive resizing"],
)
def test_image_cache_moves_to_gpu_only_if_it_fits_and_batches_stay_equal(free_gib, overrides, expected, tmp_path):
    """The fake GPU reports that the model uses 1.5 GiB."""
    cpu_loader = Trainer.build_train_loader(build_tiny_config(tmp_path, *overrides))
    expected_images = [batch["images"].float() for batch in islice(cpu_loader.iter_batches(0), 4)]
    images = []
    with use_fake_gpu(free_bytes=free_gib * 2**30):
        trainer = Trainer(build_tiny_config(tmp_path, *overrides))
        trainer.model.register_forward_pre_hook(lambda _, inputs: images.append(inputs[0]["images"].cpu()))
        run_steps(trainer, range(4))
        cached_pixels = trainer.data_loader.image_cache.pixels
        assert (cached_pixels is not None and cached_pixels.is_cuda) == expected
    torch.testing.assert_close(images, expected_images, rtol=0, atol=0)


def test_load_makes_requested_gpu_the_current_device(trained_run):
    with use_fake_gpu(device_count=2) as gpu:
        assert v2e.load(trained_run / "model_final.pth", "cuda:1").get_gpu().device_index == gpu.current_device == 1
        assert v2e.load(trained_run / "model_final.pth", "cpu").get_gpu() is None


@pytest.mark.parametrize(
    ("is_training", "pattern"), [(True, "16.*SOLVER.IMS_PER_BATCH"), (False, "TEST.IMS_PER_BATCH")]
)
def test_out_of_memory_error_names_batch_size_key(is_training, pattern, tmp_path):
    def raise_out_of_memory(layer, _):
        if layer.training == is_training:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    trainer = Trainer(build_tiny_config(tmp_path))
    trainer.model.backbone.stem.register_forward_pre_hook(raise_out_of_memory)
    with pytest.raises(GPUOutOfMemoryError, match=pattern):
        trainer.train()
