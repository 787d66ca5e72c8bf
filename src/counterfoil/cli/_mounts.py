"""The option `--mount`, for each command that is told where a session's files are."""

import argparse
from typing import Any

import counterfoil
from counterfoil.cli._parser import Parser

_SETTINGS = {",ro": "read_only", ",live": "live"}


def add_mounts(parser: Parser) -> None:
    """Pass the command `mounts`, a dict that may be empty."""
    parser.add_argument(
        "--mount",
        dest="mounts",
        metavar="PREFIX=LOCATION",
        action=_Mounts,
        default={},
        help="a directory, s3://BUCKET/PATH, memory:// or an fsspec URL; add ,ro for read-only and ,live for "
        "files that are expected to change; may be repeated",
    )


class _Mounts(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, _: Any = None) -> None:
        prefix, _, location = values.partition("=")
        settings: dict[str, Any] = {}
        while suffix := next((suffix for suffix in _SETTINGS if location.endswith(suffix)), None):
            location, settings[_SETTINGS[suffix]] = location.removesuffix(suffix), True
        if not prefix.startswith("/") or not location:
            parser.error(
                "--mount takes PREFIX=LOCATION with an absolute prefix, such as /data=s3://bucket/data"
            )
        if prefix in namespace.mounts:
            parser.error(f"the prefix {prefix} is mounted twice")
        namespace.mounts = {**namespace.mounts, prefix: counterfoil.Mount(location, **settings)}
