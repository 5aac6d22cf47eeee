"""The commands that read a set of documents, and then exit."""

import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from olmwatch.cli import options
from olmwatch.errors import SettingsError

if TYPE_CHECKING:
    from olmwatch.batch.run import Choose, Show
    from olmwatch.batch.tally import Summary
    from olmwatch.model import PageSelection
    from olmwatch.settings import Settings

Resume = Annotated[bool, typer.Option("--resume/--no-resume", help="With --no-resume, everything is read again.")]
KeepServer = Annotated[
    bool, typer.Option("--keep-server", help="Leave a vLLM that was started running, for next time.")
]

INTERRUPTED = 130


def run(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCES...", help="Files, folders, globs, archives, or .txt lists of them.")
    ],
    out: Annotated[str, typer.Option("--out", "-o", metavar="DIR", help="Where results go; - prints one document.")],
    pages: Annotated[str | None, typer.Option(metavar="1,3-5", help="Only these pages of each document.")] = None,
    resume: Resume = True,
    keep_server: KeepServer = False,
    config: options.Config = None,
    engine: options.Engine = None,
    server: options.Servers = None,
    api_key: options.ApiKey = None,
    gpus: options.Gpus = None,
    model: options.Model = None,
    formats: options.Formats = None,
    state: options.State = None,
    debug_log: options.DebugLog = None,
    as_json: options.Json = False,
) -> None:
    """Read a batch of documents. Run it again to finish or update it.

    Example: olmwatch run scans/ 'mail/**/*.pdf' --out text/
    """
    flags = options.reading_flags(engine, server, api_key, gpus, model, debug_log) | {"formats": formats}
    settings = options.sources("run", config, flags).load()
    selection = _selection(pages)

    from olmwatch.batch.run import Order, to_folder, to_stdout

    order = Order(sources, state and state.absolute(), selection, resume)
    if out == "-":
        execute(
            lambda choose, show: to_stdout(order, settings, choose, show), settings, keep_server, as_json, quiet=True
        )
    else:
        execute(lambda choose, show: to_folder(order, out, settings, choose, show), settings, keep_server, as_json)


def images(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Its subfolders are read too.")],
    resume: Resume = True,
    keep_server: KeepServer = False,
    config: options.Config = None,
    engine: options.Engine = None,
    server: options.Servers = None,
    api_key: options.ApiKey = None,
    gpus: options.Gpus = None,
    model: options.Model = None,
    formats: options.Formats = None,
    state: options.State = None,
    debug_log: options.DebugLog = None,
    as_json: options.Json = False,
) -> None:
    """Write a .md beside each picture in a folder. No file is replaced that this command did not write.

    Example: olmwatch images ~/screenshots
    """
    flags = options.reading_flags(engine, server, api_key, gpus, model, debug_log) | {"formats": formats}
    settings = options.sources("images", config, flags).load()
    if "formats" not in settings.model_fields_set:
        settings = settings.model_copy(update={"formats": ("markdown",)})
    if "://" not in folder and not Path(folder).expanduser().is_dir():
        raise SettingsError(f"{folder} is not a folder. For single files and globs there is: olmwatch run")

    from olmwatch.batch.run import Order, to_folder
    from olmwatch.batch.sources import ONLY_PICTURES

    order = Order([folder], state and state.absolute(), resume=resume, wanted=ONLY_PICTURES)
    execute(lambda choose, show: to_folder(order, folder, settings, choose, show), settings, keep_server, as_json)


def execute(
    batch: "Callable[[Choose, Show], Coroutine[Any, Any, Summary]]",
    settings: "Settings",
    keep_server: bool,
    as_json: bool,
    quiet: bool = False,
) -> None:
    """Run a batch, tell what came of it, and exit accordingly. `quiet` leaves standard output to the batch."""
    from loguru import logger

    from olmwatch.batch.keeping import choose_and_keep
    from olmwatch.cli.progress import print_summary, showing
    from olmwatch.lanes.choice import Choice, Chooser
    from olmwatch.meters import Meters
    from olmwatch.service import lifecycle, logs

    async def choose(settings: "Settings", meters: Meters) -> Choice:
        choice = await (choose_and_keep(settings, meters) if keep_server else Chooser(settings, meters).choose())
        logger.info(str(choice))
        return choice

    logs.set_up(settings.log)
    summary = lifecycle.run_until_stopped(lambda _: batch(choose, showing))
    if summary is None:
        print("Interrupted. Run the same command again to go on from here.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED)
    print_summary(summary, as_json, sys.stderr if quiet else sys.stdout)
    raise typer.Exit(1 if summary.failed else 0)


def _selection(pages: str | None) -> "PageSelection":
    from olmwatch.model import ALL_PAGES, PageSelection

    try:
        return ALL_PAGES if pages is None else PageSelection.parse(pages)
    except ValueError as error:
        raise SettingsError(f"--pages: {error}") from None
