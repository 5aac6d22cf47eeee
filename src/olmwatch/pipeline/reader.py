"""From a page to its result: blank pages, strips, and what to do when the engine gives up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic

from loguru import logger

from olmwatch.concurrency import task_group
from olmwatch.engines.protocol import ChatReply, Engine
from olmwatch.errors import PageCrashesServer, PageError, PageUnreadable
from olmwatch.lanes.lane import ReplyT, RequestT
from olmwatch.lanes.scheduler import Errand, Scheduler
from olmwatch.lanes.turns import Ticket
from olmwatch.meters import Meters
from olmwatch.model import Flag, PageResult
from olmwatch.outputs.blocks import blocks_of
from olmwatch.pages.page import Page

NOBODY = "none"  # The engine of a page that none was given.
TEXT_LAYER = "text-layer"


class Reader(Generic[RequestT, ReplyT]):
    """An engine, and the lanes that it runs on."""

    def __init__(
        self,
        engine: Engine[RequestT, ReplyT],
        scheduler: Scheduler[RequestT, ReplyT],
        meters: Meters,
        understudy: "Reader[Any, Any] | None" = None,
    ) -> None:
        self.engine = engine
        self.scheduler = scheduler
        self._meters = meters
        self._understudy = understudy

    async def read(self, page: Page, ticket: Ticket, title: str) -> PageResult:
        """Always gives a result, flagged if need be. Only an Outage stops it."""
        try:
            with self._meters.stage_seconds.labels("render").time():
                strips = await page.split(self.engine.picture_size)
        except PageUnreadable as error:
            logger.debug(f"{title}: {error}")
            return PageResult("", NOBODY, flags=(Flag.UNREADABLE,))
        if len(strips) == 1:
            # Not in a task, so that the result is in the ledger before the next request can leave in its slot.
            return _placed(await self._read_or_fall_back(strips[0], ticket, title), strips[0])
        async with task_group() as group:
            readings = [group.create_task(self._read_or_fall_back(strip, ticket, title)) for strip in strips]
        results = [reading.result() for reading in readings]
        # Blocks must hold all the text, whoever read each strip. They also tell which strip a figure's link is about.
        if any(result.blocks or "![" in result.text for result in results):
            results = [replace(result, blocks=blocks_of(result)) for result in results]
        return _joined([_placed(result, strip) for result, strip in zip(results, strips, strict=True)])

    async def ask_engine(self, page: Page, ticket: Ticket) -> PageResult:
        """Raises PageError."""
        errand: Errand[RequestT, ReplyT] = Errand(ticket)
        unused = 0

        async def ask(request: RequestT) -> ReplyT:
            nonlocal unused
            reply = await self.scheduler.ask(errand, request)
            unused += reply.output_tokens if isinstance(reply, ChatReply) else 0
            return reply

        try:
            result = await self.engine.read(page, ask)
            unused -= result.output_tokens
            return result
        finally:
            self._meters.wasted_tokens.inc(max(unused, 0))

    async def _read_or_fall_back(self, page: Page, ticket: Ticket, title: str) -> PageResult:
        try:
            return await self.ask_engine(page, ticket)
        except PageError as error:
            logger.debug(f"{title}, page {page.ref.number}: {error}")
            flags = (Flag.FALLBACK, Flag.CRASHED_SERVER) if isinstance(error, PageCrashesServer) else (Flag.FALLBACK,)
        result = await self._second_best(page, ticket)
        return replace(result, flags=flags + result.flags)

    async def _second_best(self, page: Page, ticket: Ticket) -> PageResult:
        """The embedded engine, which uses a text layer that it can confirm; or the bare layer, if that has far more."""
        layer, read = "", None
        try:
            layer = (await page.text_layer()).strip()
            if self._understudy is not None:
                read = await self._understudy.ask_engine(page, ticket)
        except PageError as error:
            logger.debug(f"{page.ref}: {error}")
        if read is not None and 2 * len(read.text) >= len(layer):
            return read
        return PageResult(layer, TEXT_LAYER) if layer else PageResult("", NOBODY, flags=(Flag.UNREADABLE,))


def _placed(result: PageResult, strip: Page) -> PageResult:
    blocks = tuple(replace(block, box=strip.to_page(block.box)) for block in result.blocks)
    return replace(result, blocks=blocks, lines=tuple(line.within(strip.ref.region) for line in result.lines))


def _joined(strips: Sequence[PageResult]) -> PageResult:
    if not strips:
        return PageResult("", NOBODY)
    # One strip that fell back does not make it the embedded engine's page, which would go unchecked.
    main = min(strips, key=lambda strip: (strip.engine == NOBODY, Flag.FALLBACK in strip.flags))
    return replace(
        main,
        text="\n".join(strip.text for strip in strips if strip.text),
        flags=tuple(dict.fromkeys(flag for strip in strips for flag in strip.flags)),
        blocks=tuple(block for strip in strips for block in strip.blocks),
        lines=tuple(line for strip in strips if strip.engine == main.engine for line in strip.lines),
        language=next((strip.language for strip in strips if strip.language), None),
        is_table=any(strip.is_table for strip in strips),
        is_diagram=any(strip.is_diagram for strip in strips),
        input_tokens=sum(strip.input_tokens for strip in strips),
        output_tokens=sum(strip.output_tokens for strip in strips),
    )
