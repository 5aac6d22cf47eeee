"""Tables whose rules say where each cell is. The boxes of a form, a chart and a page's frame make grids too."""

from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from olmwatch.engines.cpu.gaps import cut_at
from olmwatch.engines.cpu.lines import BOLD, Line, cells_of, rows_of
from olmwatch.engines.cpu.pose import Grid
from olmwatch.engines.cpu.tables import Cells, is_form, is_number

MOST_LINES = 12  # In a cell. More is a column of the page.


def parted_by_rules(lines: Sequence[Line], grids: Sequence[Grid]) -> list[Line]:
    """The detector reads straight through a rule that has little room beside it."""
    return [
        piece
        for line in lines
        for piece in cut_at(line, [x for grid in grids if grid.ys[0] < line.middle < grid.ys[-1] for x in grid.xs])
    ]


def cells_in(grid: Grid, lines: Sequence[Line]) -> Cells | None:
    """None if it is no table, or if some of its rules are missing."""
    within = [line for line in lines if grid.xs[0] < (line.left + line.right) / 2 < grid.xs[-1]]
    ys = _with_head(grid, within)
    cells: list[list[list[Line]]] = [[[] for _ in pairwise(grid.xs)] for _ in pairwise(ys)]
    for line in within:
        if ys[0] < line.middle < ys[-1]:
            cells[bisect(ys, line.middle) - 1][_column_of(line, grid)].append(line)
    rows = [[[line for row in rows_of(cell) for line in row] for cell in row] for row in cells if any(row)]
    table = [list(row) for row in zip(*filter(any, zip(*rows, strict=True)), strict=True)]
    if len(table) < max(2, len(cells) / 2) or len(table[0]) < 2 or is_form(table):
        return None
    sizes = [len(cell) for row in table for cell in row]
    return None if fmean(map(bool, sizes)) <= 0.5 or max(sizes) > MOST_LINES or _lacks_rules(table) else table


def _column_of(line: Line, grid: Grid) -> int:
    """The first, if it spans several."""
    return max(0, bisect(grid.xs, line.left + min(line.width / 2, line.height)) - 1)


def _with_head(grid: Grid, lines: Sequence[Line]) -> Sequence[float]:
    """The rules of a head in white on dark cannot be seen. It stands right on top of the others."""
    top = grid.ys[0]
    for row in rows_of(line for line in lines if line.middle < top)[:-3:-1]:
        if top - row[0].bottom > row[0].height / 2:
            break
        top = min(line.top for line in row)
        if len({_column_of(line, grid) for line in row}) > 1:
            return [top, *grid.ys]
    return grid.ys


def _lacks_rules(table: Cells) -> bool:
    """Whether its cells hold what belongs in several: numbers under each other, text side by side, a head and a row."""

    def is_several(cell: Sequence[Line]) -> bool:
        return sum(is_number(line.text) for line in cell) > 1 or any(len(cells_of(row)) > 1 for row in rows_of(cell))

    holds_head = all(cell[0].stroke > BOLD * cell[-1].stroke for cell in table[0] if cell)
    return holds_head or fmean(any(map(is_several, row)) for row in table) > 0.2
