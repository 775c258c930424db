import pytest
from pixel_model import PixelModel

from v2e import Gallery
from v2e.gallery.index import ivf, vector_index
from v2e.gallery.ingest import refit

IN_MEMORY = "in memory"
CACHED = "cached"
IVF = "ivf"


@pytest.fixture
def index_sources(tmp_path):
    """A function that indexes its arguments into tmp_path / "gallery" with a `PixelModel`, and returns the gallery."""
    return lambda *sources, **options: Gallery.build(tmp_path / "gallery", sources, PixelModel(), **options)


@pytest.fixture
def probed_row_counts(monkeypatch):
    """The number of rows that each IVF probe in this process has returned."""
    row_counts = []
    probe_cells = ivf.IVFIndex._probe_cells

    def record_probe(*arguments):
        rows = probe_cells(*arguments)
        row_counts.append(len(rows))
        return rows

    monkeypatch.setattr(ivf.IVFIndex, "_probe_cells", record_probe)
    return row_counts


def force_search_mode(mode, monkeypatch, probed_row_counts):
    """Lower the size thresholds so that a small gallery uses `mode`, yield it, then assert that the test used it."""
    if mode != IN_MEMORY:
        monkeypatch.setattr(refit, "MIN_CACHED_SIGHTINGS", 1)
        monkeypatch.setattr(refit, "MAX_ALWAYS_REFIT_SIGHTINGS", 0)
    if mode == IVF:
        monkeypatch.setattr(refit, "MIN_IVF_SIGHTINGS", 100)
        monkeypatch.setattr(vector_index, "MAX_EXACT_SCAN_ROWS", ivf.compute_candidate_count(4))
        monkeypatch.setattr(ivf, "PROJECTION_DIMS", ())
        # The scan limit exceeds the gallery's size, so every cell is probed and the results stay exact.
        monkeypatch.setattr(ivf, "FULL_SCAN_FACTOR", 0)
    cache_flags = []
    initialize_index = vector_index.VectorIndex.__init__

    def record_index(self, *arguments):
        initialize_index(self, *arguments)
        cache_flags.append(self.is_cached)

    monkeypatch.setattr(vector_index.VectorIndex, "__init__", record_index)
    yield mode
    assert cache_flags, "the test loaded no VectorIndex"
    assert any(cache_flags) == (mode != IN_MEMORY), f"VectorIndex.is_cached was {cache_flags} in mode {mode!r}"
    assert bool(probed_row_counts) == (mode == IVF), f"{len(probed_row_counts)} IVF probes in mode {mode!r}"


@pytest.fixture(params=[IN_MEMORY, CACHED, IVF])
def search_mode(request, monkeypatch, probed_row_counts):
    """Runs a test in each search mode. It must search by image in a gallery of at least 100 sightings."""
    yield from force_search_mode(request.param, monkeypatch, probed_row_counts)


@pytest.fixture(params=[IN_MEMORY, CACHED])
def cache_mode(request, monkeypatch, probed_row_counts):
    """Runs a test without and with the vector cache. For small galleries and text search, which use no IVF index."""
    yield from force_search_mode(request.param, monkeypatch, probed_row_counts)
