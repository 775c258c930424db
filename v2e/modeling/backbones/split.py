"""Splits a backbone into the trunk that V2E's streams share and the tail that each copies, or into DaRe's stages."""

from typing import Any, NamedTuple

from fastreid.modeling.backbones.resnet import ResNet
from torch import nn

from v2e.errors import ConfigError
from v2e.modeling.backbones.vit import TokenBlocks, TokenGridViT


class BackboneSplit(NamedTuple):
    """Two containers of a backbone's layers, not copies, such that `tail(trunk(images))` is `backbone(images)`."""

    trunk: nn.Module
    tail: nn.Module


def split_backbone(backbone: nn.Module, shared_block_count: int) -> BackboneSplit:
    """Split a backbone into a trunk and a tail.

    Args:
        backbone: any backbone.
        shared_block_count: the number of blocks in the trunk of a ViT.

    Returns:
        The split. A ResNet's trunk ends with `layer2`. The trunk of a backbone that is neither is the identity.

    Raises:
        ConfigError: if `shared_block_count` is out of range for a ViT.
    """
    if isinstance(backbone, TokenGridViT):
        blocks = list(backbone.blocks)
        if not 0 <= shared_block_count <= len(blocks):
            raise ConfigError(
                f"MODEL.V2E.SHARED_BLOCKS must be from 0 to this ViT's {len(blocks)} blocks, got {shared_block_count}."
            )
        return BackboneSplit(
            nn.Sequential(backbone.stem, TokenBlocks(*blocks[:shared_block_count])),
            nn.Sequential(TokenBlocks(*blocks[shared_block_count:]), backbone.output),
        )
    if isinstance(backbone, ResNet):
        stage_1, stage_2, stage_3, stage_4 = split_resnet_stages(backbone)
        return BackboneSplit(nn.Sequential(*stage_1, stage_2), nn.Sequential(stage_3, stage_4))
    return BackboneSplit(nn.Identity(), backbone)


def split_resnet_stages(resnet: Any) -> tuple[nn.Sequential, ...]:
    """Return the four stages of `resnet`, which share its layers. The first includes the stem."""
    first_stage = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, _assemble_stage(resnet, 1))
    return (first_stage, *(_assemble_stage(resnet, stage_number) for stage_number in (2, 3, 4)))


def _assemble_stage(resnet: Any, stage_number: int) -> nn.Sequential:
    """Return the residual blocks of one stage, interleaved with its non-local blocks."""
    non_local_indices = getattr(resnet, f"NL_{stage_number}_idx")
    non_local_by_index = dict(zip(non_local_indices, getattr(resnet, f"NL_{stage_number}", ())))
    stage = nn.Sequential()
    for index, block in enumerate(getattr(resnet, f"layer{stage_number}")):
        stage.append(block)
        if index in non_local_by_index:
            stage.append(non_local_by_index[index])
    return stage
