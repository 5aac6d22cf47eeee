"""The options that commands share, and how they become settings. Their values are checked with the settings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from olmwatch.settings.load import Sources

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")]
State = Annotated[Path | None, typer.Option("--state", metavar="DIR", help="Where the ledger and the spool are.")]
Engine = Annotated[
    str | None,
    typer.Option("--engine", metavar="NAME", help="auto (the default), olmocr, surya, docling, cpu or a profile."),
]
Servers = Annotated[list[str] | None, typer.Option("--server", metavar="URL", help="A model server. May be repeated.")]
ApiKey = Annotated[
    str | None,
    typer.Option("--api-key", metavar="KEY", help="For --server. Other users can see it: prefer server.api_key_file."),
]
Gpus = Annotated[str | None, typer.Option("--gpus", "--visible-gpus", metavar="0,1", help="The GPUs to start vLLM on.")]
Model = Annotated[str | None, typer.Option("--model", metavar="ID", help="A model hub id, a folder, or a served name.")]
Formats = Annotated[str | None, typer.Option("--formats", metavar="LIST", help="Of markdown,json,text,blocks,boxes.")]
DebugLog = Annotated[Path | None, typer.Option("--debug-log", metavar="FILE", help="Log everything to this file too.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def reading_flags(
    engine: str | None,
    servers: list[str] | None,
    key: str | None,
    gpus: str | None,
    model: str | None,
    log: Path | None,
) -> dict[str, Any]:
    """The settings behind the options that every command which reads documents takes."""
    return {
        "engine": engine,
        "server.urls": servers,
        "server.api_key": key,
        "gpus": gpus,
        "server.model": model,
        "log.debug_file": log,
    }


def sources(command: str, config: Path | None, flags: dict[str, Any], folder: Path | None = None) -> "Sources":
    """`flags` has dotted keys, and None for each flag that was not given."""
    from olmwatch.settings.load import Sources

    return Sources(command, config, nested(flags), folder)


def nested(flags: dict[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for key, value in flags.items():
        if value is not None:
            section, _, name = key.rpartition(".")
            (tables.setdefault(section, {}) if section else tables)[name] = value
    return tables
