"""Tests that require a real GPU. The other tests also run on CUDA where it is available."""

import subprocess
import sys

import pytest
import torch
from support import assert_gpu_retrieval_equals_cpu, build_tiny_config, run_steps

from v2e.engine.trainer import Trainer
from v2e.modeling.embedder import get_model_gpu
from v2e.retrieval.gpu import get_gpu_resources

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("module_names", ["torch, faiss", "faiss, torch"])
def test_gpu_faiss_works_in_either_import_order(module_names):
    script = f"""
import {module_names}
import numpy as np
from v2e.modeling.embedder import get_model_gpu
from v2e.retrieval.gpu import get_gpu_resources
from v2e.retrieval.similarity import find_nearest
gpu = get_model_gpu(torch.nn.Linear(1, 1).cuda())
assert get_gpu_resources(gpu, 2**20) is not None
embeddings = np.random.default_rng(0).normal(size=(3000, 64)).astype(np.float32)
assert (find_nearest(embeddings, embeddings, 1, gpu)[1][:, 0] == np.arange(3000)).all()
assert (torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")).sum() == 512
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_gpu_faiss_equals_cpu(metric):
    gpu = get_model_gpu(torch.nn.Linear(1, 1).cuda())
    assert get_gpu_resources(gpu, 2**20) is not None
    assert_gpu_retrieval_equals_cpu(gpu, metric)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_training_reduces_loss(dtype, tmp_path):
    trainer = Trainer(build_tiny_config(tmp_path, "SOLVER.AMP", {"ENABLED": True, "DTYPE": dtype}))
    losses = []
    for step in range(trainer.max_iter):
        run_steps(trainer, [step])
        losses.append(trainer.read_metrics()["total_loss"])
    assert sum(losses[-4:]) < sum(losses[:4])


def test_cuda_graph_loss_matches_eager_loss(tmp_path):
    loss_by_policy = {}
    for policy in ("never", "always"):
        trainer = Trainer(build_tiny_config(tmp_path, "SOLVER.COMPILE", policy, "MODEL.BACKBONE.DROP_PATH_RATIO", 0.0))
        run_steps(trainer, range(8))
        loss_by_policy[policy] = trainer.read_metrics()["total_loss"]
    assert trainer.is_compiled
    assert loss_by_policy["always"] == pytest.approx(loss_by_policy["never"], rel=0.02)
