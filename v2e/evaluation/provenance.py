"""Identifies the weights that produced a result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from v2e.inference.registry import PRETRAINED_MODELS, is_pretrained_name
from v2e.io.serializer import Serializer
from v2e.utils.hashing import compute_file_sha256
from v2e.utils.paths import PathLike


@dataclass(frozen=True)
class Provenance:
    """The origin of the evaluated weights or features.

    Attributes:
        weights: the name of a pretrained model, or the last two components of the file's path.
        sha256: the digest of the file.
        seed: the SEED of the training run.
        recipe: a digest that is equal for runs that differ only in their seed.
    """

    weights: str
    sha256: str
    seed: int | None = None
    recipe: str | None = None

    @classmethod
    def from_source(cls, source: PathLike, seed: int | None = None, recipe: str | None = None) -> Self:
        """Return the provenance of a file, or of the pretrained model that `source` names."""
        if is_pretrained_name(source):
            return cls(str(source), PRETRAINED_MODELS[str(source)].sha256)
        path = Path(source).expanduser().absolute()
        # The name of the home directory is the user's name.
        redacted_path = path.name if path.parent == Path.home() else f"{path.parent.name}/{path.name}"
        return cls(redacted_path, compute_file_sha256(path), seed, recipe)

    def to_dict(self) -> dict[str, Any]:
        return PROVENANCE_SERIALIZER.to_dict(self)


PROVENANCE_SERIALIZER = Serializer(Provenance, weights="weights", sha256="sha256", seed="seed", recipe="recipe")
