"""The outputs, losses and gradient paths of the built-in meta-architectures."""

import pytest
import torch
import torch.nn.functional as F
from fastreid.modeling import meta_arch as upstream_meta_arch
from fastreid.utils.events import EventStorage
from support import PAPER_STREAM_3_OVERRIDES, build_tiny_config

from v2e.config import load_config
from v2e.modeling import build_model
from v2e.modeling.embedder import Embedder

BASE_OVERRIDES = ["MODEL.DEVICE", "cpu", "MODEL.HEADS.NUM_CLASSES", 4, "MODEL.V2E.EXPLAIN.NUM_ATTRIBUTES", 7]
RESNET18_OVERRIDES = ["MODEL.BACKBONE", {"PRETRAIN": False, "DEPTH": "18x", "FEAT_DIM": 512, "WITH_NL": False}]


@pytest.fixture
def batch():
    torch.manual_seed(0)
    targets = torch.arange(8) // 2
    return {
        "images": 255 * torch.rand(8, 3, 64, 32),
        "targets": targets,
        "attributes": (torch.rand(4, 7) < 0.5)[targets],
    }


def build_three_stream_model(*overrides):
    return build_model(build_tiny_config("unused", *BASE_OVERRIDES, *overrides))


def build_resnet18_model(config_name, *overrides):
    config_file = f"configs/Market1501/{config_name}.yml"
    return build_model(load_config(config_file, [*BASE_OVERRIDES, *RESNET18_OVERRIDES, *overrides]))


def find_parameters_with_gradient(model, loss):
    model.zero_grad()
    loss.backward(retain_graph=True)
    return {name for name, parameter in model.named_parameters() if parameter.grad is not None and parameter.grad.any()}


@pytest.mark.parametrize("has_stream_2", [False, True])
@pytest.mark.parametrize("has_stream_3", [False, True])
def test_streams_can_be_disabled_independently(batch, has_stream_2, has_stream_3):
    overrides = ("MODEL.V2E.ELEVATED.ENABLED", has_stream_2, "MODEL.V2E.EXPLAIN.ENABLED", has_stream_3)
    model = build_three_stream_model(*overrides)
    losses = model(batch)
    assert ("loss_cls_head" in losses) == has_stream_2
    assert ("loss_distillation" in losses) == has_stream_3
    assert model.eval()(batch).shape == (8, 48 if has_stream_2 else 24)


def test_retrieval_does_not_run_stream_3(batch):
    model = build_three_stream_model().eval()
    expected = model(batch)
    model.region_head = None
    model.attribute_head = None
    assert torch.equal(model(batch), expected)


@pytest.mark.parametrize("config_name", [None, "bagtricks_R50_attributes", "sbs_R50_attributes"])
def test_paper_stream_3_parts_sum_to_stream_1_distance_at_initialization(batch, config_name):
    if config_name:
        model = build_resnet18_model(config_name, *PAPER_STREAM_3_OVERRIDES)
    else:
        model = build_three_stream_model(*PAPER_STREAM_3_OVERRIDES)
    model.attribute_head.initialize_bias(torch.rand(7))
    model(batch)  # updates the neck's running statistics
    decomposition = model.eval().explain(batch["images"]).decomposition
    distances, parts = decomposition.compute_distances(decomposition)
    embeddings = F.normalize(model.heads(model.backbone(model.preprocess_image(batch))))
    off_diagonal = ~torch.eye(8, dtype=torch.bool)
    expected = (torch.cdist(embeddings, embeddings) * embeddings.shape[1] ** 0.5)[off_diagonal]
    torch.testing.assert_close(distances[off_diagonal], expected, atol=0, rtol=5e-3)
    torch.testing.assert_close(parts.sum(2)[off_diagonal], expected, atol=0, rtol=5e-3)


def test_region_losses_train_only_region_head(batch):
    model = build_three_stream_model()
    torch.nn.init.normal_(model.region_head.reader.classifier.weight)
    losses = model(batch)
    trained_names = find_parameters_with_gradient(model, losses["loss_distillation"] + losses["loss_location"])
    assert "region_head.attend.weight" in trained_names
    assert all(name.startswith("region_head.") for name in trained_names)


def test_paper_stream_3_losses_train_trunk_but_not_stream_1_tail(batch):
    model = build_three_stream_model(*PAPER_STREAM_3_OVERRIDES)
    assert "explain_head.attend.weight" in find_parameters_with_gradient(model, model(batch)["loss_group_prior"])
    torch.nn.init.normal_(model.explain_head.attend.weight)
    previous_batch_count = model.heads.bottleneck[0].num_batches_tracked.clone()
    losses = model(batch)
    trained_names = find_parameters_with_gradient(model, losses["loss_distillation"] + losses["loss_individual_prior"])
    assert "backbone.blocks.0.attn.qkv.weight" in trained_names
    untrained_prefixes = ("heads.", "backbone.blocks.2", "backbone.output", "elevated_")
    assert not [name for name in trained_names if name.startswith(untrained_prefixes)]
    assert model.heads.bottleneck[0].num_batches_tracked == previous_batch_count + 1


def test_identity_loss_trains_localizer_and_fusion(batch):
    model = build_three_stream_model()
    trained_names = find_parameters_with_gradient(model, model(batch)["loss_cls_fused"])
    assert {"elevated_head.localiser.linear.weight", "elevated_head.fusion.weight"} <= trained_names


@pytest.mark.parametrize(("bias", "expected_ratio"), [(-50.0, 0.2), (0.0, 0.35), (50.0, 0.5)])
def test_stream_2_fusion_weight_is_bounded(batch, bias, expected_ratio):
    model = build_three_stream_model().eval()
    model.elevated_head.fusion.bias.data[1] = bias
    body_embeddings, crop_embeddings = model(batch).chunk(2, dim=1)
    ratios = crop_embeddings.norm(dim=1) / body_embeddings.norm(dim=1)
    assert ratios.tolist() == pytest.approx([expected_ratio] * 8, abs=1e-5)


def test_crops_do_not_share_batch_statistics_with_whole_images(batch):
    overrides = ("MODEL.V2E.ELEVATED.ENABLED", True, "MODEL.V2E.ELEVATED.SIZE", [48, 32])
    model = build_resnet18_model("bagtricks_R50_attributes", *overrides)
    model(batch)
    assert model.backbone.bn1.num_batches_tracked == model.elevated_trunk[1].num_batches_tracked == 1


@pytest.mark.parametrize("config_name", ["bagtricks_R50", "sbs_R50", "mgn_R50"])
def test_baselines_compute_upstream_losses_without_mutating_input(batch, config_name):
    cfg = load_config(f"configs/Market1501/{config_name}.yml", [*BASE_OVERRIDES, "MODEL.BACKBONE.PRETRAIN", False])
    batch["images"] = 255 * torch.rand(8, 3, 96, 32)
    original_images = batch["images"].clone()
    model = build_model(cfg)
    upstream_model = getattr(upstream_meta_arch, cfg.MODEL.META_ARCHITECTURE)(cfg)
    upstream_model.load_state_dict(model.state_dict())
    with torch.no_grad(), EventStorage():
        total_loss = sum(value for name, value in model(batch).items() if name.startswith("loss"))
        assert torch.equal(batch["images"], original_images)
        torch.testing.assert_close(total_loss, sum(upstream_model(batch).values()), rtol=2e-3, atol=0)


def test_embedder_flip_averages_original_and_flipped_embeddings(batch):
    model = build_three_stream_model().eval()
    pixels = batch["images"].byte().permute(0, 2, 3, 1)
    embedder = Embedder(model, flip=False)
    torch.testing.assert_close(Embedder(model, flip=True)(pixels), (embedder(pixels) + embedder(pixels.flip(2))) / 2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_heads_and_losses_stay_in_float32_under_autocast(batch, dtype):
    with torch.autocast("cpu", dtype):
        losses = build_three_stream_model()(batch)
    assert all(value.dtype == torch.float32 and value.isfinite() for value in losses.values())
