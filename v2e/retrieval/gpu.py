"""Exact search with GPU faiss.

faiss aborts the process on a GPU that it cannot use, so it only gets a device on which torch has already run.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import faiss
import numpy as np

MIN_COMPUTE_CAPABILITY = (7, 0)  # faiss-gpu's wheels have no kernels for older GPUs
MAX_NEIGHBORS = 2048  # faiss's limit on a GPU
BYTES_PER_NEIGHBOR = 12  # a float32 similarity and an int64 row
SCRATCH_BYTES = 256 * 2**20
MAX_MEMORY_BYTES = 4 * 2**30
INNER_PRODUCT = "inner_product"

# float32 [N, D]: a NumPy array, or a torch tensor, which this package uses through its methods without importing torch.
type Embeddings = Any


class GpuDevice(NamedTuple):
    """A CUDA device on which the caller has just run a kernel."""

    device_index: int
    free_bytes: int
    get_capability: Callable[[], tuple[int, int]]
    upload: Callable[[Embeddings], Any]  # returns a torch tensor on this GPU, without copying one that is there already


class GpuIndex:
    """A gallery that faiss searches on a GPU. Every metric is computed as an inner product.

    - "cosine": of L2-normalized embeddings.
    - "euclidean": of [2q, -1, -|q|^2] and [g, |g|^2, 1], which gives the negated squared distance.
    - "inner_product": of NumPy arrays as they are. faiss uploads them itself, so torch allocates no GPU memory.

    For the first two, faiss reads the embeddings from torch's GPU memory.
    """

    def __init__(self, gallery: Embeddings, metric: str, gpu: GpuDevice, resources: Any) -> None:
        self.metric = metric
        self.gpu = gpu
        self.resources = resources
        self.gallery = self._transform_embeddings(gallery, is_query=False)

    @classmethod
    def create_if_supported(
        cls, gallery: Embeddings, metric: str, gpu: GpuDevice | None, work_bytes: int
    ) -> "GpuIndex | None":
        """Return None if faiss cannot use `gpu`, or if it lacks the memory for `gallery` and `work_bytes` more."""
        resources = get_gpu_resources(gpu, 2 * gallery.nbytes + work_bytes)
        return None if gpu is None or resources is None else cls(gallery, metric, gpu, resources)

    def compute_similarities(self, queries: Embeddings, output: np.ndarray) -> None:
        """Write the [queries, gallery] matrix into `output`, a contiguous float32 array."""
        self._run_faiss(self._transform_embeddings(queries, is_query=True), output)

    def find_nearest(self, queries: Embeddings, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the similarities and gallery rows of each query's `k` nearest, both [queries, k]."""
        return self._find_largest_products(
            self._transform_embeddings(queries, is_query=True), min(k, len(self.gallery))
        )

    def find_min_similarities(self, queries: Embeddings) -> np.ndarray:
        """Return each query's similarity to the farthest gallery row."""
        return -self._find_largest_products(-self._transform_embeddings(queries, is_query=True), 1)[0][:, 0]

    def _transform_embeddings(self, embeddings: Embeddings, is_query: bool) -> Embeddings:
        if self.metric == INNER_PRODUCT:
            return np.ascontiguousarray(embeddings, np.float32)
        embeddings = self.gpu.upload(embeddings)
        norms = embeddings.norm(dim=1)
        if self.metric == "cosine":
            return (embeddings / norms.clamp(min=1e-12)[:, None]).contiguous()
        extended = embeddings.new_empty(len(embeddings), embeddings.shape[1] + 2)
        columns = (2 * embeddings, -1, -norms.square()) if is_query else (embeddings, norms.square(), 1)
        extended[:, :-2], extended[:, -2], extended[:, -1] = columns
        return extended

    def _find_largest_products(self, queries: Embeddings, k: int) -> tuple[np.ndarray, np.ndarray]:
        products = np.empty((len(queries), k), np.float32)
        rows = np.empty((len(queries), k), np.int64)
        self._run_faiss(queries, products, rows)
        return products, rows

    def _run_faiss(self, queries: Embeddings, products: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Fill `products` with all inner products, or with the largest if `rows` is given for their gallery rows.

        faiss's Python wrappers accept GPU memory only after faiss.contrib.torch_utils has patched all of its classes.
        """
        parameters = faiss.GpuDistanceParams()  # type: ignore[attr-defined]
        parameters.metric = faiss.METRIC_INNER_PRODUCT
        parameters.device = self.gpu.device_index
        parameters.vectors = _get_float_pointer(self.gallery)
        parameters.numVectors, parameters.dims = self.gallery.shape
        parameters.queries = _get_float_pointer(queries)
        parameters.numQueries = len(queries)
        parameters.outDistances = faiss.swig_ptr(products)
        parameters.k = -1 if rows is None else rows.shape[1]
        if rows is not None:
            parameters.outIndices = faiss.swig_ptr(rows)
        faiss.bfKnn(self.resources, parameters)  # type: ignore[attr-defined]


def to_numpy(embeddings: Embeddings) -> np.ndarray:
    return embeddings if isinstance(embeddings, np.ndarray) else embeddings.cpu().numpy()


def get_gpu_resources(gpu: GpuDevice | None, required_bytes: int) -> Any:
    """Return faiss's GPU resources, or None if the work must run on the CPU. It may use half of the free memory."""
    if gpu is None or required_bytes + SCRATCH_BYTES > min(gpu.free_bytes // 2, MAX_MEMORY_BYTES):
        return None
    is_supported = gpu.device_index < faiss.get_num_gpus() and gpu.get_capability() >= MIN_COMPUTE_CAPABILITY
    return _create_resources() if is_supported else None


def search_on_gpu(
    queries: np.ndarray, embeddings: np.ndarray, k: int, gpu: GpuDevice | None, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return `GpuIndex.find_nearest` by inner product among the `allowed` rows, or None if `gpu` cannot be used."""
    resources = get_gpu_resources(gpu, embeddings.nbytes + queries.nbytes + BYTES_PER_NEIGHBOR * k * len(queries))
    if gpu is None or resources is None or k > MAX_NEIGHBORS:
        return None
    allowed_rows = np.flatnonzero(allowed)
    candidates = embeddings if len(allowed_rows) == len(embeddings) else embeddings[allowed_rows]
    products, indices = GpuIndex(candidates, INNER_PRODUCT, gpu, resources).find_nearest(queries, k)
    return products, allowed_rows[indices]


def _get_float_pointer(embeddings: Embeddings) -> Any:
    if isinstance(embeddings, np.ndarray):
        return faiss.swig_ptr(embeddings)
    return faiss.cast_integer_to_float_ptr(embeddings.data_ptr())


@cache
def _create_resources() -> Any:
    resources = faiss.StandardGpuResources()  # type: ignore[attr-defined]
    resources.setTempMemory(SCRATCH_BYTES)
    resources.setDefaultNullStreamAllDevices()  # torch's default stream, so that faiss waits for its inputs
    return resources
