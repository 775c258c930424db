"""Exports a model to ONNX, with normalization and flip augmentation in the graph, and verifies it against PyTorch."""

import base64
import hashlib
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.fx.config
import torch.nn.functional as F

from v2e.checkpoints.run_signature import compute_recipe_digest
from v2e.config import redact_config_paths
from v2e.data.synthetic.person import sample_person
from v2e.data.synthetic.rendering import render_crop
from v2e.errors import InvalidArgumentError, ModelError, create_unknown_name_error
from v2e.inference.backends.onnx_model import FORMAT_VERSION, INPUT_NAME, METADATA_KEY, OUTPUT_NAME, open_session
from v2e.inference.backends.pretrained_model import PretrainedModel
from v2e.inference.backends.torch_model import TorchModel
from v2e.inference.backends.torch_runtime import TorchRuntime
from v2e.inference.model import Images, collect_images, is_onnx_path
from v2e.inference.registry import is_pretrained_name
from v2e.inference.tracker_input import NORMALIZATION_BY_TRACKER, InputNormalization
from v2e.io.decoding import decode_batch
from v2e.io.files import atomic_write
from v2e.io.images import ImageLike
from v2e.utils.optional_imports import import_optional
from v2e.utils.paths import PathLike

MIN_COSINE = 0.9999
MIN_INT8_COSINE = 0.95
VERIFICATION_IMAGE_COUNT = 5
MAX_CALIBRATION_IMAGES = 128  # for the activation ranges of static quantization
MAX_TRANSFORMER_CONV_NODES = 8


class _NormalizedEmbedder(torch.nn.Module):
    def __init__(self, embedder: torch.nn.Module, normalization: InputNormalization | None) -> None:
        super().__init__()
        self.embedder = embedder
        self.normalization = normalization

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.normalization is not None:
            pixels = self.normalization.to_pixels(pixels)
        return F.normalize(self.embedder(pixels))


def export_onnx(
    weights: PathLike,
    output: PathLike,
    int8: bool = False,
    images: Images | None = None,
    config_file: PathLike | None = None,
    tracker: str | None = None,
) -> float:
    """Write a model as an ONNX file, if its embeddings agree with PyTorch's.

    Args:
        weights: a checkpoint, or the name of a pretrained model.
        output: the path of the .onnx file.
        int8: whether to quantize the weights.
        images: sample crops for the verification and for the int8 activation ranges. By default, synthetic ones.
        config_file: the config of an upstream fast-reid checkpoint.
        tracker: a third-party tracker, whose input format the graph then takes.

    Returns:
        The minimum cosine similarity between the ONNX and the PyTorch embeddings.

    Raises:
        InvalidArgumentError: if a path or `tracker` is invalid, or `int8` needs `images`.
        ModelError: if the model needs per-image labels, or the embeddings disagree.
    """
    if is_onnx_path(weights):
        raise InvalidArgumentError(f"`weights` must be a checkpoint or a pretrained model's name, got {weights}.")
    if not is_onnx_path(output):
        raise InvalidArgumentError(f"`output` must be a file whose name ends in .onnx, got {output}.")
    if Path(output).exists() and Path(output).with_name("gallery.json").exists():
        raise InvalidArgumentError(f"{output} belongs to a gallery. Pass another path as `output`.")
    if tracker is not None and tracker not in NORMALIZATION_BY_TRACKER:
        raise create_unknown_name_error("tracker", tracker, NORMALIZATION_BY_TRACKER)
    import_optional("onnxruntime")
    onnx = import_optional("onnx")
    import_optional("onnxscript")
    model = _load_float32_model(weights, config_file)
    model.validate_labels()
    normalization = NORMALIZATION_BY_TRACKER[tracker] if tracker else None
    pixels = decode_batch(_sample_images(images), model.input_size).get_pixels_or_raise()
    inputs = pixels if normalization is None else normalization.from_pixels(pixels)

    with _suppress_library_warnings():
        graph = _trace_graph(_NormalizedEmbedder(model.embedder, normalization), inputs[:2])
        if int8:
            graph = _quantize_graph(graph, is_pretrained_name(weights), None if images is None else inputs)
    metadata = replace(model.metadata, schema=None, plugins={})  # the graph needs neither
    export_metadata = {
        "format_version": FORMAT_VERSION,
        # int8 embeddings only approximate the original's, so the two must not be used in one gallery.
        "fingerprint": hashlib.sha256(graph.SerializeToString()).hexdigest()[:32] if int8 else model.fingerprint,
        **metadata.to_stored(lambda data: base64.b64encode(data).decode()),
        "run": _build_run_metadata(model, int8) if isinstance(model, TorchModel) else {"flip": False},
        "tracker": tracker,
        # Dynamic quantization takes its ranges from the batch, so an embedding would depend on the other images.
        "batch_size": 1 if any(node.op_type == "DynamicQuantizeLinear" for node in graph.graph.node) else 8,
    }
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(export_metadata)})
    content = graph.SerializeToString()
    embeddings = open_session(content, "cpu").run([OUTPUT_NAME], {INPUT_NAME: inputs[:VERIFICATION_IMAGE_COUNT]})[0]
    cosine = float((embeddings * model.embed_pixels(pixels[:VERIFICATION_IMAGE_COUNT])).sum(1).min())
    min_cosine = MIN_INT8_COSINE if int8 else MIN_COSINE
    if not cosine >= min_cosine:  # also rejects NaN
        raise ModelError(
            f"The exported embeddings have a cosine of {cosine:.5f} to PyTorch's, below the minimum of {min_cosine}. "
            f"{output} was not written."
        )
    with atomic_write(output) as file:
        file.write(content)
    return cosine


def _load_float32_model(weights: PathLike, config_file: PathLike | None) -> TorchRuntime:
    if is_pretrained_name(weights):
        return PretrainedModel(str(weights), "cpu", "float32")
    model = TorchModel(Path(weights), "cpu", config_file)
    model.embedder.dtype = torch.float32
    return model


def _build_run_metadata(model: TorchModel, int8: bool) -> dict[str, Any]:
    """Return the values that `v2e evaluate` would read from the checkpoint's config."""
    cfg = model.checkpoint.config
    assert cfg is not None
    datasets = {key: redact_config_paths(cfg.DATASETS)[key] for key in ("NAMES", "TESTS", "VALIDATION_IDENTITIES")}
    run_metadata = {"datasets": datasets, "flip": cfg.TEST.FLIP.ENABLED}
    if model.checkpoint.was_written_by_v2e:
        recipe_digest = compute_recipe_digest(cfg, model.metadata.input_digests)
        run_metadata |= {"seed": cfg.SEED, "recipe": recipe_digest + ("-int8" if int8 else "")}
    return run_metadata


def _sample_images(images: Images | None) -> list[ImageLike]:
    rng = np.random.default_rng(0)
    if images is None:
        return [render_crop(sample_person(rng), 3, 0, rng) for _ in range(VERIFICATION_IMAGE_COUNT)]
    candidates = collect_images(images)
    indices = np.resize(rng.permutation(len(candidates)), min(MAX_CALIBRATION_IMAGES, 2 * len(candidates)))
    return [candidates[index] for index in indices]


def _trace_graph(network: torch.nn.Module, example_inputs: np.ndarray) -> Any:
    """Return `network` as an `onnx.ModelProto`."""
    # Recording a stack trace for each node slows tracing, and the traces are deleted below.
    with patch.dict(vars(torch.fx.config), do_not_emit_stack_traces=True):
        program = torch.onnx.export(
            network.eval(),
            (torch.from_numpy(example_inputs),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    return graph


def _quantize_graph(graph: Any, is_pretrained: bool, calibration_inputs: np.ndarray | None) -> Any:
    """Quantize a transformer dynamically, and a CNN statically, since its int8 kernels are only fast that way."""
    onnx = import_optional("onnx")
    quantization = import_optional("onnxruntime.quantization")
    is_convolutional = sum(node.op_type == "Conv" for node in graph.graph.node) > MAX_TRANSFORMER_CONV_NODES
    # 7-bit weights: without VNNI, x86 sums pairs of 8-bit products in 16 bits, which overflows.
    common_options = {"per_channel": True, "reduce_range": True}
    del graph.graph.value_info[:]  # the quantizer infers shapes again, and fails on the exporter's
    with tempfile.TemporaryDirectory() as temporary_directory:
        quantized_path = Path(temporary_directory, "int8.onnx")
        if not is_convolutional:
            initializers = graph.graph.initializer
            float_weights = {weight.name for weight in initializers if _must_stay_float(weight.dims, is_pretrained)}
            float_nodes = [node.name for node in graph.graph.node if float_weights & set(node.input)]
            quantization.quantize_dynamic(
                graph, quantized_path, ["MatMul"], nodes_to_exclude=float_nodes, **common_options
            )
        elif calibration_inputs is None:
            raise InvalidArgumentError(
                "A convolutional network needs sample crops for its int8 activation ranges. "
                "Pass `images` with a directory of them."
            )
        else:
            batches = ({INPUT_NAME: np.stack(batch)} for batch in batched(calibration_inputs, 8))
            reader = SimpleNamespace(get_next=lambda: next(batches, None))
            static_options = {
                "op_types_to_quantize": ["Conv", "Add", "Relu", "MaxPool"],
                "activation_type": quantization.QuantType.QUInt8,
            }
            quantization.quantize_static(graph, quantized_path, reader, **common_options, **static_options)
        return onnx.load(quantized_path)


def _must_stay_float(shape: Sequence[int], is_pretrained: bool) -> bool:
    """Return whether a weight of `shape` is excluded from dynamic quantization.

    The quantizer corrupts batched matrices. In SigLIP2, only the up-projections have inputs without large outliers.
    """
    return len(shape) > 2 or (is_pretrained and len(shape) == 2 and shape[1] <= shape[0])


@contextmanager
def _suppress_library_warnings() -> Iterator[None]:
    """Suppress the warnings of the exporter and the quantizer, which are meant for their developers."""
    logging.disable(logging.WARNING)
    # Without a root handler, the quantizer's first message would install one that duplicates all of v2e's log lines.
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.root.removeHandler(null_handler)
        logging.disable(logging.NOTSET)
