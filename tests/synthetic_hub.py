"""A Hugging Face hub cache with tiny random models under the names and revisions of the real ones."""

from dataclasses import replace
from functools import cache

import torch
from huggingface_hub import constants
from tokenizers import Tokenizer, models, pre_tokenizers

from v2e.description.ranking.query_bank import generate_query_bank
from v2e.inference.backends import text_model
from v2e.inference.registry import PRETRAINED_MODELS
from v2e.video.job import DEFAULT_DETECTOR

EMBEDDING_DIM = 16


def get_snapshot_directory(cache_directory, repository):
    return cache_directory / f"models--{repository.name.replace('/', '--')}" / "snapshots" / repository.revision


def write_hub_cache(cache_directory):
    torch.manual_seed(0)
    _write_siglip(get_snapshot_directory(cache_directory, PRETRAINED_MODELS["siglip2"].repository))
    _write_detector(get_snapshot_directory(cache_directory, DEFAULT_DETECTOR))
    return cache_directory


def use_hub_cache(cache_directory, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(cache_directory / "assets"))
    tiny_spec = replace(PRETRAINED_MODELS["siglip2"], text_embedding_dim=EMBEDDING_DIM)
    monkeypatch.setitem(PRETRAINED_MODELS, "siglip2", tiny_spec)
    monkeypatch.setattr(text_model, "load_text_encoder", cache(text_model.TextEncoder))
    return cache_directory


def _write_siglip(snapshot_directory):
    import transformers

    tokens = ["<pad>", "<unk>", *sorted({word for sentence in generate_query_bank() for word in sentence.split()})]
    encoder_sizes = {"hidden_size": EMBEDDING_DIM, "intermediate_size": 32, "num_attention_heads": 2}
    text_settings = {"vocab_size": len(tokens), "num_hidden_layers": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.SiglipConfig(
        text_config=encoder_sizes | text_settings, vision_config=encoder_sizes | {"num_hidden_layers": 4}
    )
    model = transformers.SiglipModel(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.05)
    model.save_pretrained(snapshot_directory)
    tokenizer = Tokenizer(models.WordLevel({token: token_id for token_id, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(snapshot_directory / "tokenizer.json"))


def _write_detector(snapshot_directory):
    import transformers

    backbone = transformers.TimmBackboneConfig(backbone="resnet10t", out_indices=[4], use_pretrained_backbone=False)
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=5, id2label={0: "car", 1: "person"}, **sizes)
    model = transformers.DetrForObjectDetection(config)
    model.class_labels_classifier.bias.data = torch.tensor([0.0, 6, 0])
    for name, buffer in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.uniform_(0.5, 1)
    model.save_pretrained(snapshot_directory)
    transformers.DetrImageProcessor().save_pretrained(snapshot_directory)
