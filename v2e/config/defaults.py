"""The config keys that v2e adds to fast-reid's, and their defaults. Equation numbers refer to the V2E paper."""

from fastreid.config import CfgNode, get_cfg

from v2e.plugins import add_plugin_config
from v2e.utils.device import get_default_device


def add_v2e_config(cfg: CfgNode) -> None:
    """Add v2e's keys, which docs/configuration.md describes.

    Args:
        cfg: a config from fast-reid's `get_cfg()`. It is modified in place.

    Example:
        cfg = get_cfg()
        add_v2e_config(cfg)
        cfg.merge_from_file("projects/V2E/configs/market1501.yml")
    """
    # The seed of initialization, sampling, augmentation and dropout.
    cfg.SEED = 0
    _add_model_keys(cfg.MODEL)
    _add_stream_keys(cfg.MODEL)
    _add_loss_keys(cfg.MODEL.LOSSES)
    _add_data_keys(cfg)
    _add_solver_keys(cfg.SOLVER)
    _add_test_keys(cfg.TEST)


def create_builtin_config() -> CfgNode:
    """Create a mutable config without the keys of plugins.

    Returns:
        fast-reid's and v2e's keys, with their default values.
    """
    cfg = get_cfg()
    add_v2e_config(cfg)
    return cfg


def create_default_config() -> CfgNode:
    """Create a mutable config with every known key.

    Returns:
        The keys of fast-reid, v2e and the loaded plugins, with their default values.
    """
    cfg = create_builtin_config()
    add_plugin_config(cfg)
    return cfg


def _add_model_keys(model: CfgNode) -> None:
    # fast-reid's key, with a new default: "cuda" if there is a GPU, otherwise "cpu".
    model.DEVICE = get_default_device()

    model.BACKBONE.TIMM = CfgNode()
    # The timm model that build_timm_backbone creates. The default is the original ViT-B/16.
    model.BACKBONE.TIMM.NAME = "vit_base_patch16_224.orig_in21k_ft_in1k"
    # Keyword arguments of timm.create_model. They may be nested, as pretrained_cfg_overlay is.
    model.BACKBONE.TIMM.ARGS = CfgNode(new_allowed=True)
    # [rows, columns] of the pretrained ViT's position embeddings. [] infers them from the weights file.
    model.BACKBONE.PRETRAIN_GRID = []

    # Take the architecture and the attribute vocabulary from the checkpoint in MODEL.WEIGHTS.
    model.FINE_TUNE = False
    # Keys that are exempt from the check for settings without effect. Set from a checkpoint, which always loads.
    model.LEGACY_KEYS = []
    # Compute batch normalization statistics over all processes.
    model.SYNC_BATCH_NORM = True


def _add_stream_keys(model: CfgNode) -> None:
    model.V2E = CfgNode()
    # The number of ViT blocks that all streams share. A ResNet shares up to layer2, and other backbones share nothing.
    model.V2E.SHARED_BLOCKS = 8

    model.V2E.ELEVATED = CfgNode()
    # Enable stream 2, which attends to the head region.
    model.V2E.ELEVATED.ENABLED = False
    # [height, width] of the head crop, in pixels.
    model.V2E.ELEVATED.SIZE = [96, 128]
    # [min, max] of the head box's height, as a fraction of the image's height.
    model.V2E.ELEVATED.BOX_HEIGHT = [0.2, 0.5]
    # [min, max] of w2 / w1, the ratio of the fusion weights of streams 2 and 1.
    model.V2E.ELEVATED.WEIGHT_RATIO = [0.2, 0.5]
    # The weight of the identity losses on the head feature.
    model.V2E.ELEVATED.HEAD_LOSS_SCALE = 0.25
    # The weight of the identity losses on the fused embedding.
    model.V2E.ELEVATED.FUSED_LOSS_SCALE = 0.25

    model.V2E.EXPLAIN = CfgNode()
    # Enable stream 3, which decomposes a distance into attribute contributions.
    model.V2E.EXPLAIN.ENABLED = False
    # Train only stream 3, on the frozen model in MODEL.WEIGHTS.
    model.V2E.EXPLAIN.FROZEN_TARGET = False
    # M, the number of binary attributes. 0 takes it from the training set.
    model.V2E.EXPLAIN.NUM_ATTRIBUTES = 0
    # The number of directions of the feature map that the attention reads. A backbone without pretraining needs more.
    model.V2E.EXPLAIN.DIRECTIONS = 8
    # T in Eq. 6, for the paper's head.
    model.V2E.EXPLAIN.EXPONENT = 0.5
    # Stream 3's losses. Also available: GroupPriorLoss and IndividualPriorLoss. Omitting LocationLoss selects the
    # paper's head.
    model.V2E.EXPLAIN.LOSSES = ("MetricDistillationLoss", "AttributeLoss", "LocationLoss")


def _add_loss_keys(losses: CfgNode) -> None:
    losses.DISTILLATION = CfgNode()
    # The weight of MetricDistillationLoss (Eq. 12).
    losses.DISTILLATION.SCALE = 0.02

    losses.PRIOR = CfgNode()
    # The weight of GroupPriorLoss (Eq. 15).
    losses.PRIOR.GROUP_SCALE = 0.2
    # The weight of IndividualPriorLoss (Eq. 16).
    losses.PRIOR.INDIVIDUAL_SCALE = 1.0
    # v in Eq. 14.
    losses.PRIOR.EXPONENT = 0.5

    losses.ATTRIBUTE = CfgNode()
    # The weight of AttributeLoss, the attribute classifier's loss, per binary attribute.
    losses.ATTRIBUTE.SCALE = 0.15

    losses.LOCATION = CfgNode()
    # The weight of LocationLoss, which localizes each attribute's attention map.
    losses.LOCATION.SCALE = 0.25
    # The weight of that loss's entropy bonus for an attention map.
    losses.LOCATION.SPREAD = 0.02

    losses.PROTOTYPES = CfgNode()
    # The weight of PrototypeLoss.
    losses.PROTOTYPES.SCALE = 1.0
    # The factor on its cosine similarities (the inverse temperature).
    losses.PROTOTYPES.SHARPNESS = 20.0
    # The margin that is subtracted from the similarity to the true identity's prototypes.
    losses.PROTOTYPES.MARGIN = 0.1
    # The fraction of a prototype that an update retains.
    losses.PROTOTYPES.MOMENTUM = 0.5
    # The number of prototypes per identity. A camera uses the one at its ID modulo this number.
    losses.PROTOTYPES.CAMERAS = 6


def _add_data_keys(cfg: CfgNode) -> None:
    # Progressive resizing, for backbones that accept any input size.
    cfg.INPUT.GROWTH = CfgNode()
    # The reduced image heights of the first stages of a run, in pixels.
    cfg.INPUT.GROWTH.HEIGHTS = []
    # For each of HEIGHTS, the fraction of the run at which its stage ends.
    cfg.INPUT.GROWTH.UNTIL = []

    # The number of training identities to hold out, for the test set "Validation" and the match threshold.
    cfg.DATASETS.VALIDATION_IDENTITIES = 0
    # The columns of a CSV dataset to train on as attributes. () selects those whose names describe appearance.
    cfg.DATASETS.ATTRIBUTES = ()

    # The fraction of free GPU memory, or else of free RAM, that decoded images may use. 0 disables the cache.
    cfg.DATALOADER.CACHE_FRACTION = 0.5


def _add_solver_keys(solver: CfgNode) -> None:
    # "bfloat16", "float16" or "float32". "auto" selects the fastest dtype that the device supports natively.
    solver.AMP.DTYPE = "auto"
    # Whether to use torch.compile: "always" or "never". "auto" compiles GPU runs of 10,000 steps or more.
    solver.COMPILE = "auto"
    # The learning rate factor of the layers that only stream 3 uses.
    solver.EXPLAIN_LR_FACTOR = 1.0
    # Layer-wise learning rate decay: the factor per ViT block, from the last block to the first.
    solver.LAYER_DECAY = 1.0
    # The interval between saves of resume.pth, in minutes.
    solver.RESUME_MINUTES = 10.0


def _add_test_keys(test: CfgNode) -> None:
    # As SOLVER.AMP.DTYPE, but "auto" is float32 on a CPU. "fastest" selects bfloat16 on a CPU that supports it.
    test.PRECISION = "auto"

    test.EXPLAIN = CfgNode()
    # The number of query images that are sampled to score explanations. 0 uses all.
    test.EXPLAIN.MAX_QUERIES = 1000
    # The number of gallery images that are sampled to score explanations. 0 uses all.
    test.EXPLAIN.MAX_GALLERY = 1000
