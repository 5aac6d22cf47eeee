"""How many pixels a picture file has."""

from collections.abc import Callable

from olmwatch.errors import DocumentError, WorkerLost
from olmwatch.pages.pool import ByName, WorkerPool
from olmwatch.settings.schema import Limits

_measure: Callable[[bytes], tuple[int, int] | None] = ByName("olmwatch.pages.measure:measure")


async def picture_size(pool: WorkerPool, data: bytes, limits: Limits) -> tuple[int, int] | None:
    """The width and height of the first frame as a viewer shows it, or None if this is no picture."""
    try:
        return await pool.run_twice(_measure, data, timeout=limits.page_seconds)
    except (WorkerLost, MemoryError) as loss:
        raise DocumentError("is a picture that cannot be opened. Save or export it again.") from loss
