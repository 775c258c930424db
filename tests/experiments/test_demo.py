"""The demo's steps on a few identities. `make test-end-to-end` runs it at full size."""

from support import TINY_OVERRIDES, extract_scores

from v2e.data.synthetic import generate_dataset
from v2e.experiments import demo


def test_demo_writes_its_outputs_and_only_reports_when_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(
        demo, "generate_dataset", lambda directory: generate_dataset(directory, 8, 4, images_per_camera=1)
    )
    results = demo.run_demo(tmp_path, TINY_OVERRIDES)
    weights_path = tmp_path / "run/model_final.pth"
    modified_time = weights_path.stat().st_mtime_ns
    assert len(results) == 4
    assert len(list(tmp_path.glob("footage/*.mp4"))) == 2
    assert (tmp_path / "run/report.html").is_file()
    assert extract_scores(demo.run_demo(tmp_path)) == extract_scores(results)
    assert weights_path.stat().st_mtime_ns == modified_time
