"""The chores of a service that is left alone for months."""

import asyncio
import contextlib
import os
from pathlib import Path

from loguru import logger

from olmwatch.errors import Outage, WorkerLost
from olmwatch.lanes.choice import Choice
from olmwatch.lanes.registry import Entry, Registry
from olmwatch.ledger import DAY, Database, Ledger
from olmwatch.pages.pool import WorkerPool
from olmwatch.pages.worker import preload
from olmwatch.settings import Limits


async def open_ledger(state: Path) -> Database:
    """Waits for room: systemd would not start a service again that had refused to run on a full disk."""
    told = False
    while True:
        try:
            return Database(state)
        except Outage as outage:
            if not told:
                logger.warning(f"Waiting: {outage}.")
            told = True
        await asyncio.sleep(1)


async def warm_up(pool: WorkerPool, limits: Limits) -> None:
    """Start a worker, which takes longer than reading a letter does. If that fails, the first document will tell."""
    modules = ("olmwatch.pages.pdfs", "olmwatch.pages.survey", "olmwatch.checks.page")
    with contextlib.suppress(Outage, WorkerLost):
        await pool.run(preload, *modules, timeout=limits.page_seconds)


async def keep_pruning(ledger: Ledger, text_days: float, history_days: float) -> None:
    while True:
        try:
            await ledger.prune(text_days, history_days)
        except Outage as outage:
            logger.debug(f"Not pruning now: {outage}")
        await asyncio.sleep(min(max(text_days * DAY / 10, 2), 3600))


async def keep_publishing(registry: Registry, command: str, choice: Choice, state: Path | None = None) -> None:
    try:
        while True:
            registry.publish(
                Entry(command, os.getpid(), choice.name, choice.shared_lanes(), str(state) if state else None)
            )
            await asyncio.sleep(1)
    finally:
        registry.withdraw()
