"""One quiet line for each document on the console, and everything in the debug log."""

import logging
import os
import sys
from typing import TYPE_CHECKING

from loguru import logger

from olmwatch import names
from olmwatch.errors import SettingsError
from olmwatch.settings import LogSettings

if TYPE_CHECKING:
    from loguru import Message, Record

SYSLOG_PRIORITIES = {"DEBUG": 7, "INFO": 6, "WARNING": 4, "ERROR": 3, "CRITICAL": 2}


def set_up(settings: LogSettings) -> None:
    logger.remove()
    logger.configure(patcher=_keep_to_one_line)
    # Without `diagnose`, which would print the values of variables, and passwords among them.
    level = settings.level.upper()
    if _stderr_is_journal():
        logger.add(_to_journal, level=level, format="{message}", backtrace=False, diagnose=False)
    else:
        layout = "<dim>{time:YYYY-MM-DD HH:mm:ss}</dim> <level>{message}</level>"
        logger.level("INFO", color="")
        logger.add(
            _to_console, colorize=sys.stderr.isatty(), level=level, format=layout, backtrace=False, diagnose=False
        )
    if settings.debug_file is not None:
        try:
            logger.add(
                str(settings.debug_file).replace("{", "{{").replace("}", "}}"),
                level="DEBUG",
                rotation=int(settings.rotate_size),
                retention=settings.keep_files,
                backtrace=False,
                diagnose=False,
            )
        except OSError as error:
            raise SettingsError(f"log.debug_file: cannot write {settings.debug_file}: {error.strerror}") from None
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING, force=True)


def _keep_to_one_line(record: "Record") -> None:
    """Messages quote file names and servers, neither of which may forge a line or steer a terminal."""
    record["message"] = names.one_line(record["message"])


def _stderr_is_journal() -> bool:
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


def _to_console(message: "Message") -> None:
    print(message, end="", file=sys.stderr, flush=True)  # Whatever it is just now: a progress bar stands in for it.


def _to_journal(message: "Message") -> None:
    priority = SYSLOG_PRIORITIES.get(message.record["level"].name, 6)
    sys.stderr.write("".join(f"<{priority}>{line}\n" for line in message.rstrip("\n").split("\n")))
    sys.stderr.flush()


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "ERROR" if record.levelno >= logging.ERROR else "DEBUG"
        logger.opt(exception=record.exc_info).log(level, f"{record.name}: {record.getMessage()}")
