"""The routes of the JSON API, each a thin wrapper of a `Gallery` method, and of the page's static files."""

import io
import json
import mimetypes
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from v2e.errors import InvalidArgumentError, V2EError
from v2e.gallery.gallery import Gallery
from v2e.gallery.results import SearchResult
from v2e.gallery.sighting import Sighting, SightingNotFoundError
from v2e.gallery.storage.tracklet import VideoTrajectory
from v2e.io.files import DirectoryLockedError
from v2e.server.schemas import (
    MAX_HITS,
    MAX_IMAGES,
    CompareBody,
    JsonBody,
    PlaybackQuery,
    ReportBody,
    SearchBody,
    SightingsQuery,
)
from v2e.server.security import AccessControlMiddleware
from v2e.video.playback import render_frame, render_webm
from v2e.video.readers.base import VideoSource

CLIP_SECONDS = 10
PLAYBACK_MARGIN_SECONDS = 1
MAX_BODY_MEGABYTES = 32
STATUS_BY_ERROR_TYPE: dict[type, int] = {SightingNotFoundError: 404, DirectoryLockedError: 409}
MEDIA_TYPE_BY_EXTENSION = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def create_app(gallery: Gallery, access_token: str) -> AccessControlMiddleware:
    """Return the ASGI application, with all routes below /`access_token`."""
    # On Windows, the registry may map .js to text/plain, which browsers refuse to run as a module.
    for extension, media_type in MEDIA_TYPE_BY_EXTENSION.items():
        mimetypes.add_type(media_type, extension)
    api = GalleryApi(gallery)
    sighting_path = "/api/sightings/{id:int}"
    routes = [
        Route("/api/info", api.get_info),
        Route("/api/sightings", api.list_sightings),
        Route("/api/search", _create_json_endpoint(api.search_gallery, SearchBody), methods=["POST"]),
        Route("/api/compare", _create_json_endpoint(api.compare_sightings, CompareBody), methods=["POST"]),
        Route("/api/report", _create_json_endpoint(api.render_report, ReportBody), methods=["POST"]),
        Route(sighting_path, api.get_sighting),
        Route(sighting_path, api.remove_sighting, methods=["DELETE"]),
        Route(f"{sighting_path}/thumbnail", api.get_thumbnail),
        Route(f"{sighting_path}/frame", api.get_frame),
        Route(f"{sighting_path}/clip", api.get_clip),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    handlers = dict.fromkeys([V2EError, OSError, HTTPException], _create_error_response)
    app = Starlette(routes=[Mount(f"/{access_token}", routes=routes)], exception_handlers=handlers)
    return AccessControlMiddleware(app, access_token)


class GalleryApi:
    """The request handlers.

    `gallery_lock` serializes access to the gallery: a search uses every core, and continuously overlapping readers
    would prevent `v2e index` from committing.
    """

    def __init__(self, gallery: Gallery) -> None:
        self.gallery = gallery
        self.gallery_lock = Lock()
        self.playback_lock = Lock()

    def get_info(self, request: Request) -> Response:
        with self.gallery_lock:
            summary = self.gallery.info()
            properties = {
                "name": self.gallery.directory.name,
                "can_describe": self.gallery.can_describe,
                "vocabulary": self.gallery.vocabulary if self.gallery.can_describe else {},
                "generated_data": self.gallery.is_synthetic,
            }
        limits = {
            "megabytes": MAX_BODY_MEGABYTES,
            "pictures": MAX_IMAGES,
            "hits": MAX_HITS,
            "clip_seconds": CLIP_SECONDS,
        }
        return _create_json_response(summary.to_dict() | properties | {"limits": limits})

    def list_sightings(self, request: Request) -> Response:
        query = request.query_params
        max_count = int(SightingsQuery.parse_values(dict(query)).top)
        with self.gallery_lock:
            sightings = self.gallery.sightings(
                query.getlist("camera") or None, query.get("since") or None, query.get("until") or None, max_count
            )
        return _create_json_response([sighting.to_dict() for sighting in sightings])

    def search_gallery(self, body: SearchBody) -> Response:
        options: dict[str, Any] = {
            "camera": body.camera or None,
            "since": body.since or None,
            "until": body.until or None,
            "top": body.top,
            "rerank": body.rerank,
        }
        description = body.description.strip() or None
        result: SearchResult[Any]
        with self.gallery_lock:
            query = [*body.decode_images(), *self._get_sightings(body.like)]
            negatives = self._get_sightings(body.unlike)
            if query:
                result = self.gallery.search(query, description=description, unlike=negatives, **options)
            elif description:
                result = self.gallery.describe(description, unlike=negatives, **options)
            else:
                raise InvalidArgumentError("The query is empty. Pass `pictures`, `like` or `description`.")
        return _create_json_response(result.to_dict() | {"terms": list(result.context.terms)})

    def compare_sightings(self, body: CompareBody) -> Response:
        with self.gallery_lock:
            sightings = self._get_sightings(body.ids)
            if len(sightings) != 2:
                raise InvalidArgumentError("`ids` must name two sightings.")
            first, second = sightings
            comparison = self.gallery.compare(first, second)
        decision = {"verdict": comparison.decision_text, "seen_together": first.cooccurs_with(second)}
        return _create_json_response(comparison.to_dict() | decision)

    def render_report(self, body: ReportBody) -> Response:
        with self.gallery_lock:
            sightings = self._get_sightings(body.ids)
            if not sightings:
                raise InvalidArgumentError("`ids` must name at least one sighting.")
            page = self.gallery.report(sightings, body.note)
        headers = {"Content-Disposition": 'attachment; filename="sightings.html"'}
        return Response(page, media_type="text/html", headers=headers)

    def get_sighting(self, request: Request) -> Response:
        with self.gallery_lock:
            sighting = self._get_requested_sighting(request)
        boxes = None if sighting.boxes is None else sighting.boxes.round(2).tolist()
        segments = [segment.to_dict() | {"boxes": segment.boxes.round(2).tolist()} for segment in sighting.segments]
        return _create_json_response(sighting.to_dict() | {"boxes": boxes, "segments": segments})

    def remove_sighting(self, request: Request) -> Response:
        with self.gallery_lock:
            removed_count = self.gallery.remove([self._get_requested_sighting(request)])
        return _create_json_response({"removed": removed_count})

    def get_thumbnail(self, request: Request) -> Response:
        with self.gallery_lock:
            content = self.gallery.thumbnail(self._get_requested_sighting(request).id)
        if content is None:
            raise HTTPException(404, "This sighting has no image.")
        return Response(content, media_type="image/jpeg")

    def get_frame(self, request: Request) -> Response:
        video, _, seconds = self._open_playback(request)
        content = io.BytesIO()
        with self.playback_lock:
            render_frame(video, seconds).save(content, "JPEG", quality=95)
        return Response(content.getvalue(), media_type="image/jpeg")

    def get_clip(self, request: Request) -> Response:
        video, track, start_seconds = self._open_playback(request)
        end_seconds = min(start_seconds + CLIP_SECONDS, track.end_seconds + PLAYBACK_MARGIN_SECONDS)
        with self.playback_lock:
            content = render_webm(video, track.trajectory, start_seconds, end_seconds)
        return Response(content, media_type="video/webm")

    def _open_playback(self, request: Request) -> tuple[VideoSource, VideoTrajectory, float]:
        """Return the video of the requested segment, its trajectory, and the requested time.

        The time is clamped to the segment plus a margin, so that an ID gives access to no other part of the video.
        """
        query = PlaybackQuery.parse_values(dict(request.query_params))
        with self.gallery_lock:
            video, track = self.gallery.open_video(request.path_params["id"], query.segment)
        seconds = track.start_seconds if query.at is None else query.at
        seconds = max(seconds, track.start_seconds - PLAYBACK_MARGIN_SECONDS, 0)
        return video, track, min(seconds, track.end_seconds + PLAYBACK_MARGIN_SECONDS)

    def _get_requested_sighting(self, request: Request) -> Sighting:
        return self.gallery.sighting(request.path_params["id"])

    def _get_sightings(self, ids: list[int]) -> list[Sighting]:
        return list(map(self.gallery.sighting, ids))


def _create_json_endpoint[Body: JsonBody](
    handler: Callable[[Body], Response], schema: type[Body]
) -> Callable[[Request], Any]:
    """Return an endpoint that validates the request body against `schema`, and runs `handler` in a thread."""

    async def handle_request(request: Request) -> Response:
        return await run_in_threadpool(handler, schema.parse_values(await _read_json(request)))

    return handle_request


async def _read_json(request: Request) -> Any:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY_MEGABYTES * 2**20:
            raise HTTPException(413, f"A request may have {MAX_BODY_MEGABYTES} MB at most. Use a smaller image.")
    try:
        return json.loads(content)  # pydantic's parser rejects the lone surrogates of undecodable file names
    except (ValueError, RecursionError):
        raise InvalidArgumentError("The request is not JSON.") from None


def _create_json_response(content: Any, status: int = 200) -> Response:
    """Encode `content` as ASCII JSON, since a file name may contain lone surrogates."""
    return Response(json.dumps(content), status, media_type="application/json")


def _create_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _create_json_response({"error": error.detail}, error.status_code)
    default_status = 400 if isinstance(error, V2EError) else 500
    return _create_json_response({"error": str(error)}, STATUS_BY_ERROR_TYPE.get(type(error), default_status))
