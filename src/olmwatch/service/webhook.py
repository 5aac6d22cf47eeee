"""Tells another program of each document that ends, signed as the Standard Webhooks specification has it.

The pipeline only writes the call into the ledger. So a receiver that is down holds up nothing, and misses nothing.
"""

import asyncio
import base64
import binascii
import contextlib
import hmac
import time
from typing import NamedTuple

import aiohttp
from loguru import logger

from olmwatch.errors import Outage, SettingsError
from olmwatch.lanes.client import proxy_for
from olmwatch.ledger import DAY, Ledger
from olmwatch.ledger.announcements import Announcement
from olmwatch.meters import Meters
from olmwatch.settings import secrets
from olmwatch.settings.schema import WebhookSettings

AT_ONCE = 8
PATIENCE = aiohttp.ClientTimeout(total=15)
SHORTEST_PAUSE = 0.5
LONGEST_PAUSE = 30.0  # Seconds between rounds while every call fails.
LONGEST_DELAY = 3600.0  # Seconds between tries of one call.
GIVE_UP_AFTER = 30 * DAY


class Target(NamedTuple):
    url: str
    key: bytes


def target(settings: WebhookSettings) -> Target | None:
    if settings.url is None:
        return None
    secret = secrets.webhook_secret(settings)
    if not secret:
        raise SettingsError("webhook.secret: must be set, or webhook.secret_file, so that calls can be signed")
    try:
        key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
    except binascii.Error:
        raise SettingsError("webhook.secret: what follows whsec_ should be base64") from None
    return Target(settings.url.get_secret_value(), key)


def signed_headers(key: bytes, call_id: str, body: bytes, now: int) -> dict[str, str]:
    signature = base64.b64encode(hmac.digest(key, f"{call_id}.{now}.".encode() + body, "sha256")).decode()
    return {"webhook-id": call_id, "webhook-timestamp": str(now), "webhook-signature": f"v1,{signature}"}


class Webhook:
    def __init__(self, to: Target, ledger: Ledger, meters: Meters) -> None:
        self._url, self._key = to
        self._calls = ledger.announcements
        self._outcomes = meters.webhook_calls
        self._is_failing = False
        meters.webhook_backlog.set_function(lambda: len(self._calls))

    async def run(self) -> None:
        with contextlib.suppress(Outage):
            self._calls.hurry(time.time())  # A restart is often what mends the URL or the secret.
        pause = SHORTEST_PAUSE
        async with aiohttp.ClientSession(timeout=PATIENCE, cookie_jar=aiohttp.DummyCookieJar()) as session:
            while True:
                try:
                    due = self._calls.due(time.time(), AT_ONCE)
                    self._note(due, await asyncio.gather(*(self._call(session, each) for each in due)))
                except Outage:
                    due = []
                if not due:
                    await asyncio.sleep(SHORTEST_PAUSE)
                elif self._is_failing:
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, LONGEST_PAUSE)
                else:
                    pause = SHORTEST_PAUSE

    async def _call(self, session: aiohttp.ClientSession, call: Announcement) -> str | None:
        """What went wrong, without the URL, which may hold a secret."""
        headers = signed_headers(self._key, call.token, call.body, int(time.time())) | {
            "Content-Type": "application/json"
        }
        try:
            async with session.post(
                self._url, data=call.body, headers=headers, proxy=proxy_for(self._url), allow_redirects=False
            ) as reply:
                return None if 200 <= reply.status < 300 else f"HTTP {reply.status}"
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            return type(error).__name__

    def _note(self, calls: list[Announcement], problems: list[str | None]) -> None:
        now = time.time()
        for call, problem in zip(calls, problems, strict=True):
            outcome = "answered" if problem is None else "given_up" if now - call.made > GIVE_UP_AFTER else "failed"
            self._outcomes.labels(outcome).inc()
            if outcome == "failed":
                self._calls.postpone(call.token, now + min(2.0 ** min(call.tries, 20), LONGEST_DELAY))
            else:
                self._calls.remove(call.token)
        if calls and all(problems) != self._is_failing:
            self._is_failing = not self._is_failing
            if self._is_failing:
                logger.warning(f"The webhook fails ({problems[0]}). Calls are kept, and made again. Check webhook.url.")
            else:
                logger.info("The webhook is answering again.")
                self._calls.hurry(now)
