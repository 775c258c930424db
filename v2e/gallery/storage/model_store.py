"""Stores a gallery's model as a copy, so that search never depends on the original file, or as a registry name."""

import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from v2e.description.attributes.classifier import AttributeClassifier
from v2e.errors import FileFormatError, ModelError
from v2e.gallery.storage.directory import MODEL_FILE_PATTERN, create_corruption_error
from v2e.gallery.storage.editor import GalleryEditor, ModelCopyChecksum
from v2e.gallery.storage.entries import FileSignature
from v2e.gallery.storage.metadata import GalleryMetadata
from v2e.gallery.storage.store import GalleryStore
from v2e.inference.factory import load
from v2e.inference.model import Model, is_onnx_path
from v2e.inference.registry import PRETRAINED_MODELS
from v2e.io.files import atomic_write
from v2e.structures.threshold import MatchThreshold
from v2e.utils.hashing import compute_file_sha256


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """The parts of a model that a gallery stores. They can be read from another gallery without loading the model."""

    path: Path
    fingerprint: str
    pretrained_name: str | None
    is_synthetic: bool | None
    match_threshold: MatchThreshold | None
    attribute_classifier: AttributeClassifier | None
    save_weights: Callable[[Path], None]

    @classmethod
    def from_model(cls, model: Model) -> "StoredModel":
        model.validate_labels()  # a gallery's camera names are not the camera ids of training
        return cls(
            path=model.path,
            fingerprint=model.fingerprint,
            pretrained_name=model.metadata.pretrained_name,
            is_synthetic=model.metadata.is_synthetic,
            match_threshold=model.match_threshold,
            attribute_classifier=model.attribute_classifier,
            save_weights=model.save,
        )

    @classmethod
    def from_store(cls, store: GalleryStore) -> "StoredModel":
        metadata = store.metadata
        path = resolve_model_source(store.directory, metadata)

        def copy_weights(target: Path) -> None:
            with path.open("rb") as original, atomic_write(target) as file:
                shutil.copyfileobj(original, file)

        return cls(
            path=path,
            fingerprint=metadata.fingerprint,
            pretrained_name=metadata.pretrained_name,
            is_synthetic=metadata.is_synthetic,
            match_threshold=metadata.match_threshold,
            attribute_classifier=store.load_attribute_classifier(),
            save_weights=copy_weights,
        )

    def save_to_gallery(self, writer: GalleryEditor) -> None:
        """Store this model. Its match threshold and attribute classifier, where present, replace the gallery's.

        Raises:
            ModelError: the gallery was built with a model that has another fingerprint.
        """
        is_registry_model = str(self.path) == self.pretrained_name
        if writer.metadata.model_name:
            validate_fingerprint(writer.directory, writer.metadata, self.fingerprint, self.path)
        elif is_registry_model:
            with writer.transaction():
                writer.update_metadata(
                    model_name=self.pretrained_name,
                    pretrained_name=self.pretrained_name,
                    pretrained_version=PRETRAINED_MODELS[str(self.path)].version,
                    fingerprint=self.fingerprint,
                    is_synthetic=False,
                )
        if not (is_registry_model or writer.metadata.uses_registry_model):
            self._save_copy(writer)

    def _save_copy(self, writer: GalleryEditor) -> None:
        metadata = writer.metadata
        copy_path = resolve_model_source(writer.directory, metadata) if metadata.model_name else None
        new_classifier = self._get_new_classifier(writer.load_attribute_classifier())
        new_threshold = self._get_new_threshold(metadata.match_threshold)
        is_intact = copy_path is not None and _verify_copy(writer, copy_path)
        if is_intact and new_classifier is None and new_threshold is None:
            return
        # An ONNX export cannot explain a distance, so it never replaces a checkpoint.
        if copy_path is None or not is_intact or is_onnx_path(copy_path) or not is_onnx_path(self.path):
            copy_path = writer.directory / f"model-{self.fingerprint}{'.onnx' if is_onnx_path(self.path) else '.pth'}"
            self.save_weights(copy_path)
        checksum = _compute_checksum(copy_path)
        with writer.transaction():
            writer.save_model_checksum(checksum)
            writer.update_metadata(
                model_name=copy_path.name,
                fingerprint=self.fingerprint,
                is_synthetic=self.is_synthetic,
                pretrained_name=self.pretrained_name,
            )
            if new_threshold is not None:
                writer.update_metadata(serialized_threshold=new_threshold.to_dict())
            if new_classifier is not None:
                writer.save_attribute_classifier(new_classifier)
                writer.update_metadata(vector_cache=None)

    def _get_new_classifier(self, stored: AttributeClassifier | None) -> AttributeClassifier | None:
        """Return this model's attribute classifier, or None if it has none or it equals `stored`."""
        classifier = self.attribute_classifier
        if classifier is not None and stored is not None and classifier.to_bytes() == stored.to_bytes():
            return None
        return classifier

    def _get_new_threshold(self, stored: MatchThreshold | None) -> MatchThreshold | None:
        """Return this model's threshold if it replaces `stored`. A public benchmark's never replaces the user's."""
        threshold = self.match_threshold
        if threshold is None or threshold == stored:
            return None
        return threshold if stored is None or stored.is_public or not threshold.is_public else None


def _compute_checksum(path: Path) -> ModelCopyChecksum:
    return ModelCopyChecksum(compute_file_sha256(path), FileSignature.from_path(str(path)))


def _verify_copy(writer: GalleryEditor, path: Path) -> bool:
    """Return whether the model copy is known to be intact. It is read only if its file signature has changed."""
    if not path.is_file():
        return False
    stored = writer.load_model_checksum()
    if stored is not None and stored.file_signature == FileSignature.from_path(str(path)):
        return True
    checksum = _compute_checksum(path)
    is_intact = _is_intact_archive(path) if stored is None else stored.sha256 == checksum.sha256
    if is_intact:
        with writer.transaction(affects_searches=False):
            writer.save_model_checksum(checksum)
    return is_intact


def _is_intact_archive(path: Path) -> bool:
    """Formats 1 and 2 stored no checksum, but a checkpoint is a ZIP archive, which has its own."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError):
        return False


def validate_fingerprint(directory: Path, metadata: GalleryMetadata, fingerprint: str, model_source: object) -> None:
    """Raise `ModelError` unless `fingerprint`, that of `model_source`, is the gallery's."""
    if fingerprint == metadata.fingerprint:
        return
    if metadata.uses_registry_model and str(model_source) == metadata.model_name:
        raise ModelError(
            f"The gallery {directory} was built with {metadata.pretrained_version}, but this release's {model_source} "
            "is another version, so their embeddings are not comparable. Use the v2e release that built the gallery, "
            "or index into a new directory."
        )
    raise ModelError(
        f"The gallery {directory} was built with another model than {model_source}, so their embeddings are not "
        "comparable. Use the same weights, or index into a new directory."
    )


def resolve_model_source(directory: Path, metadata: GalleryMetadata) -> Path:
    """Return the path of the gallery's model copy, or the registry name of its pretrained model."""
    if metadata.uses_registry_model:
        if metadata.model_name not in PRETRAINED_MODELS:
            raise ModelError(
                f"The gallery {directory} uses the model {metadata.model_name!r}, which is unknown to this release."
            )
        return Path(metadata.model_name)
    if not MODEL_FILE_PATTERN.fullmatch(metadata.model_name):
        raise create_corruption_error(directory, f"invalid model file name {metadata.model_name!r}")
    return directory / metadata.model_name


def load_gallery_model(directory: Path, metadata: GalleryMetadata, device: str | None) -> Model:
    try:
        model = load(str(resolve_model_source(directory, metadata)), device)
    except FileFormatError as error:
        if not MODEL_FILE_PATTERN.fullmatch(metadata.model_name):
            raise
        raise type(error)(f"{error} Index a source with the original weights to replace the gallery's copy.") from None
    validate_fingerprint(directory, metadata, model.fingerprint, model.path)
    return model


def delete_unused_model_copy(store: GalleryStore) -> None:
    """Delete the ONNX copy if the gallery uses the checkpoint, and vice versa."""
    copy_path = resolve_model_source(store.directory, store.metadata)
    if not store.metadata.uses_registry_model:
        copy_path.with_suffix(".pth" if is_onnx_path(copy_path) else ".onnx").unlink(missing_ok=True)
