"""List a gallery's cameras, or name, rename, rotate or shift the clock of one."""

import json
from argparse import ArgumentParser, Namespace

from v2e.cli.arguments import add_gallery_argument, add_json_argument
from v2e.errors import InvalidArgumentError, create_unknown_name_error

SETTING_NAMES = ("source", "rename", "clock_offset", "rotate")


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    add_json_argument(parser)
    parser.add_argument("--name", metavar="NAME", help="the camera to show or change; with --source, it may be new")
    settings = parser.add_argument_group("settings, which apply to the camera's past and future files")
    settings.add_argument("--source", metavar="PATH", help="assign this source, or this directory, to the camera")
    settings.add_argument("--rename", metavar="NEW", help="the camera's new name")
    settings.add_argument(
        "--clock-offset", type=float, metavar="SECONDS", help="add this to the camera's recorded times; 0 undoes it"
    )
    settings.add_argument(
        "--rotate",
        type=int,
        metavar="DEGREES",
        help="rotate its frames and images clockwise by 0, 90, 180 or 270 degrees, from the next `v2e index` on",
    )


def execute_command(args: Namespace) -> None:
    from v2e.gallery.gallery import Gallery

    settings = {name: getattr(args, name) for name in SETTING_NAMES if getattr(args, name) is not None}
    if settings and args.name is None:
        raise InvalidArgumentError(f"`{next(iter(settings))}` needs `name`, the camera to change.")
    gallery = Gallery.open(args.gallery)
    cameras = [gallery.update_camera(args.name, **settings)] if settings else gallery.list_cameras()
    if args.name is not None and not settings:
        names = [camera.name for camera in cameras if camera.name is not None]
        if args.name not in names:
            raise create_unknown_name_error("camera", args.name, names)
        cameras = [camera for camera in cameras if camera.name == args.name]
    if args.json:
        print(json.dumps([camera.to_dict() for camera in cameras]))
    else:
        print("\n\n".join(map(str, cameras)) or f"{args.gallery} has no cameras.")
