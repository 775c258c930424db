import shutil
from threading import Thread

import pytest
from synthetic_video import Pedestrian, get_true_boxes, render_frames, write_video

from v2e import Gallery
from v2e.data.synthetic.video import generate_videos
from v2e.gallery.ingest.refit import edit_gallery
from v2e.io.mot import write_tracks
from v2e.server.app import create_server


@pytest.fixture(scope="session")
def _indexed_videos(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    generate_videos(directory)
    Gallery.build(directory / "gallery", [directory / "gate.mp4", directory / "drone.mp4"], model, tracks=directory)
    return directory


@pytest.fixture
def gallery(_indexed_videos, model, tmp_path):
    """A writable gallery of the demo's two videos, which are in its parent directory."""
    directory = shutil.copytree(_indexed_videos, tmp_path / "videos") / "gallery"
    with edit_gallery(directory):  # stores the copies' paths; otherwise a deleted copy resolves to its original
        pass
    return Gallery.open(directory, model)


@pytest.fixture
def spanning_sighting(gallery, tmp_path):
    """A sighting of the camera "porch" that spans two consecutive videos of two seconds each."""
    pedestrian = Pedestrian("red", 1, 40, (10, 20), (200, 30))
    frames = list(render_frames([pedestrian], 40))
    directory = tmp_path / "porch"
    for index in range(2):
        rows = slice(20 * index, 20 * index + 20)
        video = write_video(directory / f"20260531_14300{2 * index}.mp4", frames[rows])
        write_tracks(video.with_suffix(".txt"), {1: get_true_boxes(pedestrian)[rows] - [20 * index, 0, 0, 0, 0]})
    gallery.build(gallery.directory, directory, gallery.model, tracks=directory, camera="porch")
    [sighting] = gallery.sightings("porch")
    return sighting


@pytest.fixture
def server_url(gallery):
    """The URL, with the access token, of a server for `gallery` that runs in a thread."""
    server, listener, url = create_server(gallery)
    thread = Thread(target=server.run, args=([listener],))
    thread.start()
    yield url
    server.should_exit = True
    thread.join()
