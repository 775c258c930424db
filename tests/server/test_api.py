"""The JSON API, on a real server on loopback."""

import base64
import io
import json
import mimetypes
import signal
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from support import start_command
from synthetic_video import write_video, write_video_with_tracks

from v2e.io.files import lock_directory
from v2e.io.images import open_rgb
from v2e.server import routes


def send_request(server_url, path, body=None, method=None, **headers):
    """Return (status, content), with JSON parsed. A relative `path` is below the access token."""
    parts = urlsplit(server_url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection.request(
        method or ("GET" if body is None else "POST"), path if path[:1] == "/" else parts.path + path, content, headers
    )
    response = connection.getresponse()
    content = response.read()
    connection.close()
    assert response.getheader("Cache-Control") == "no-store"
    return response.status, json.loads(content) if "json" in response.getheader("Content-Type", "") else content


def encode_base64(content):
    return base64.b64encode(content).decode()


def test_search_equals_python_api(server_url, gallery):
    image = gallery.thumbnail(5)
    first, second = gallery.sightings()[:2]
    for body, expected in (
        ({"pictures": [encode_base64(image)], "top": 3}, gallery.search(image, 3)),
        (
            {"description": "a woman near a dog", "camera": "gate"},
            gallery.describe("a woman near a dog", camera="gate"),
        ),
        (
            {"like": [1], "unlike": [2], "description": "a man"},
            gallery.search(first, unlike=[second], description="a man"),
        ),
        ({"like": 1, "since": "2026-05-31T14:30:50Z"}, gallery.search(first, since="2026-05-31T14:30:50Z")),
    ):
        status, result = send_request(server_url, "api/search", body)
        assert status == 200
        assert result.items() >= expected.to_dict().items()
        assert result["hits"]


def test_sightings_route_lists_latest_first(server_url, gallery):
    _, sightings = send_request(server_url, "api/sightings?top=2&camera=gate")
    assert sightings == [sighting.to_dict() for sighting in gallery.sightings("gate")[:-3:-1]]


def test_search_by_box_on_frame_returns_its_sighting(server_url, gallery):
    sighting = gallery.sighting(4)
    frame_index, left, top, width, height = sighting.boxes[30].tolist()
    _, frame = send_request(server_url, f"api/sightings/4/frame?at={(frame_index - 1) / 10}")
    assert open_rgb(frame).size == (640, 360)
    box = [left, top, left + width, top + height]
    _, result = send_request(
        server_url, "api/search", {"pictures": [{"data": encode_base64(frame), "box": box}], "camera": sighting.camera}
    )
    assert result["hits"][0]["id"] == 4


@pytest.mark.parametrize(("name", "codec"), [("old.avi", "mpeg4"), ("new.mkv", "libx265")])
def test_clip_is_webm_with_box_drawn(name, codec, server_url, gallery, tmp_path):
    video, tracks = write_video_with_tracks(tmp_path / name, codec=codec)
    gallery.build(gallery.directory, video, gallery.model, tracks=tracks)
    sighting = gallery.sightings(video.stem)[1]
    status, content = send_request(server_url, f"api/sightings/{sighting.id}/clip?at=3")
    with av.open(io.BytesIO(content)) as container:
        assert (status, container.streams.video[0].codec_context.name) == (200, "vp8")
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in container.decode(video=0)]
    _, left, top, width, height = sighting.boxes[sighting.boxes[:, 0] == 41][0].astype(int)
    assert len(frames) == 30
    assert np.abs(frames[10][top - 4, left : left + width] - (255, 210, 0)).mean() < 50
    assert np.abs(frames[10][top + height // 2, left + width // 2] - (30, 200, 30)).max() < 40


def test_frame_is_from_requested_segment(server_url, spanning_sighting):
    path = f"api/sightings/{spanning_sighting.id}"
    segments = send_request(server_url, path)[1]["segments"]
    assert len(segments) == 2
    for index, segment in enumerate(segments):
        _, left, top, width, height = segment["boxes"][0]
        frame = open_rgb(send_request(server_url, f"{path}/frame?segment={index}")[1])
        assert frame.getpixel((int(left + width / 2), int(top + height / 2))) == pytest.approx((220, 30, 30), abs=30)
    assert [send_request(server_url, f"{path}/clip?segment={index}")[0] for index in (-1, 2)] == [400, 400]


def test_assigning_one_video_splits_spanning_sighting_reversibly(gallery, spanning_sighting):
    first, second = spanning_sighting.segments
    gallery.update_camera("yard", source=second.path, clock_offset=60)
    assert [(part.path, part.until) for part in gallery.sightings("porch")] == [(first.path, first.until)]
    assert [(part.time - second.time).total_seconds() for part in gallery.sightings("yard")] == [60]
    gallery.update_camera("porch", source=second.path)
    assert gallery.sightings("porch") == [spanning_sighting]


def test_app_overrides_system_media_type_of_scripts(gallery):
    mimetypes.add_type("text/plain", ".js")
    routes.create_app(gallery, "token")
    assert mimetypes.guess_type("main.js")[0] == "text/javascript"


def test_playback_rejects_replaced_video(server_url, gallery):
    sighting = gallery.sighting(1)
    write_video(Path(sighting.path), [np.zeros((48, 64, 3), np.uint8)] * 60)
    assert "has been replaced" in send_request(server_url, f"api/sightings/{sighting.id}/clip")[1]["error"]


def test_playback_reports_missing_video(server_url, gallery):
    sighting = gallery.sighting(1)
    Path(sighting.path).unlink()
    assert "is not at its indexed path" in send_request(server_url, f"api/sightings/{sighting.id}/frame")[1]["error"]


def test_request_without_access_token_is_forbidden(server_url):
    parts = urlsplit(server_url)
    assert parts.hostname == "127.0.0.1"
    assert len(parts.path) > 30
    for path in ("/", "/api/info", "/main.js", f"{parts.path[:-2]}/api/info", f"/x{parts.path}api/info", "/%ff/"):
        assert send_request(server_url, path)[0] == 403


def test_request_with_other_host_or_origin_is_forbidden(server_url, gallery):
    parts = urlsplit(server_url)
    for headers in (
        *({"Host": host} for host in ("evil.example", f"127.0.0.1.evil.example:{parts.port}", "")),
        *({"Origin": origin} for origin in ("http://evil.example", "null", "http://127.0.0.1:1")),
    ):
        assert send_request(server_url, "api/info", **headers)[0] == 403
        assert send_request(server_url, "api/sightings/1", method="DELETE", **headers)[0] == 403
    assert send_request(server_url, "api/info", Origin=f"http://{parts.netloc}")[1]["sightings"] == len(gallery) == 24


def test_files_outside_static_directory_are_not_served(server_url):
    for path in ("../routes.py", "%2e%2e/routes.py", "api/sightings/..%2f..%2fgate.mp4/clip", "gallery.sqlite"):
        assert send_request(server_url, path)[0] == 404


def test_invalid_search_request_gets_specific_error(server_url, gallery):
    image = encode_base64(gallery.thumbnail(1))
    for body, expected_status, expected_message in (
        (b"{", 400, "not JSON"),
        ([], 400, "JSON object"),
        ({}, 400, "`pictures`, `like` or `description`"),
        ({"descripton": "a"}, 400, "Did you mean 'description'"),
        ({"description": 5}, 400, "`description` must be text"),
        ({"like": ["1"]}, 400, "`like` must be"),
        ({"like": [True]}, 400, "`like` must be a list of at most 500"),
        ({"like": [1], "rerank": 1}, 400, "`rerank` must be true or false"),
        ({"like": [1], "top": "3"}, 400, "`top` must be an integer"),
        ({"like": [1], "limit": None}, 400, "Unknown field 'limit'"),
        ({"pictures": {"data": image, "bbox": []}}, 400, "Did you mean 'box'"),
        ({"like": [10**30]}, 404, "no sighting"),
        ({"like": [1], "top": 999}, 400, "`top` must be from 1 to 200"),
        ({"like": [1], "since": "noon"}, 400, "not a time"),
        ({"like": [1], "camera": "gaet"}, 400, "Did you mean 'gate'"),
        ({"pictures": [str(gallery.directory / "gallery.json")]}, 400, "not base64"),
        ({"pictures": [encode_base64(b"text")]}, 400, "not an image"),
        ({"pictures": [image] * 9}, 400, "at most 8"),
        ({"pictures": [{"data": image, "box": [900, 900, 950, 990]}]}, 400, "inside the image"),
    ):
        status, content = send_request(server_url, "api/search", body)
        assert status == expected_status, content
        assert expected_message in content["error"]


def test_oversized_request_is_rejected(server_url, gallery, monkeypatch):
    image = encode_base64(gallery.thumbnail(1))
    monkeypatch.setattr(routes, "MAX_BODY_MEGABYTES", 0.001)
    assert send_request(server_url, "api/search", {"pictures": [image]})[0] == 413


def test_remove_conflicts_with_other_writer(server_url, gallery):
    with lock_directory(gallery.directory):
        assert send_request(server_url, "api/sightings/1", method="DELETE")[0] == 409


def test_null_field_takes_its_default(server_url):
    null_fields = dict.fromkeys(["pictures", "unlike", "description", "camera", "since", "until", "top", "rerank"])
    status, result = send_request(server_url, "api/search", {"like": 1} | null_fields)
    assert (status, result) == (200, send_request(server_url, "api/search", {"like": [1]})[1])


def test_query_parameters_and_note_are_validated(server_url):
    for path, body, expected_error in (
        ("api/sightings?top=0", None, "`top` must be from 1 to 200."),
        ("api/sightings?top=many", None, "`top` must be a number."),
        ("api/sightings/4/frame?at=nan", None, "`at` must be a number."),
        ("api/report", {"ids": 1, "note": "x" * 5001}, "A note may have 5,000 characters at most."),
    ):
        assert send_request(server_url, path, body) == (400, {"error": expected_error})


def test_report_replaces_surrogates_in_note(server_url):
    status, page = send_request(server_url, "api/report", {"ids": 1, "note": "file-\udcff.png"})
    assert status == 200
    assert b"file-?.png" in page


def test_concurrent_searches_during_indexing_equal_sequential_searches(gallery, tmp_path):
    gallery.build(gallery.directory, gallery.directory.parent / "gate.mp4", gallery.model, adapt=False)
    server = start_command(["serve", gallery.directory])
    try:
        server_url = server.stdout.readline().strip()
        queries = [{"pictures": [encode_base64(gallery.thumbnail(sighting_id))]} for sighting_id in range(1, 5)]
        queries += [{"description": "a man"}, {"description": "a woman"}, {"like": [3]}, {"like": [4], "unlike": [5]}]

        def fetch_hits(query):
            _, result = send_request(server_url, "api/search", query | {"camera": ["gate", "drone"]})
            return [(hit["id"], round(hit["distance"], 4)) for hit in result["hits"]]

        expected = list(map(fetch_hits, queries))
        video, tracks = write_video_with_tracks(tmp_path / "yard.mp4")
        with ThreadPoolExecutor(9) as pool:
            indexing = pool.submit(gallery.build, gallery.directory, video, gallery.model, tracks=tracks)
            while True:
                was_done = indexing.done()
                assert list(pool.map(fetch_hits, queries)) == expected
                if was_done:
                    break
        assert len(indexing.result()) == send_request(server_url, "api/info")[1]["sightings"] == 27
    finally:
        server.send_signal(signal.SIGINT)
    stdout, stderr = server.communicate(timeout=30)
    assert stdout == ""
    assert server_url not in stderr
    assert "Traceback" not in stderr
