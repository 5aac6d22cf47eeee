"""Tables in OTSL (Lysak et al., arXiv:2305.03393): a tag for each place in the grid, and <nl> after each row."""

import html
import re
from dataclasses import dataclass

TAGS = frozenset({"fcel", "ecel", "ched", "rhed", "srow", "lcel", "ucel", "xcel", "nl"})

_TAG = re.compile(f"<({'|'.join(sorted(TAGS))})>")


@dataclass(slots=True)
class Cell:
    text: str
    is_header: bool
    row: int
    column: int
    rows: int = 1
    columns: int = 1


def parse(otsl: str) -> list[list[Cell]]:
    """The cells that begin in each row. A merge that would lose text, or make no rectangle, is a cell of its own."""
    table: list[list[Cell]] = []
    covering: dict[tuple[int, int], Cell] = {}
    for row, places in enumerate(_rows(otsl)):
        table.append([])
        for column, (tag, text) in enumerate(places):
            cell = None if text else _merge(tag, covering, row, column)
            if cell is None:
                cell = Cell(text, tag in ("ched", "rhed"), row, column)
                table[row].append(cell)
            covering[row, column] = cell
    return table


def _rows(otsl: str) -> list[list[tuple[str, str]]]:
    parts = ["nl", *_TAG.split(otsl)]
    rows: list[list[tuple[str, str]]] = []
    for tag, spaced in zip(parts[::2], parts[1::2], strict=True):
        text = " ".join(spaced.split())
        if tag == "nl":
            rows.append([])
        if tag != "nl" or text:
            rows[-1].append((tag, text))
    return [row for row in rows if row]


def _merge(tag: str, covering: dict[tuple[int, int], Cell], row: int, column: int) -> Cell | None:
    """Stretch the neighbour that this tag points to over this place."""
    left, above = covering.get((row, column - 1)), covering.get((row - 1, column))
    if tag == "lcel" and left and left.row == row:
        left.columns += 1
        return left
    if tag == "ucel" and above and above.column == column:
        above.rows += 1
        return above
    return above if tag == "xcel" and above is left else None


def plain(table: list[list[Cell]]) -> str:
    return "\n".join("\t".join(cell.text for cell in row) for row in table).strip()


def markdown(table: list[list[Cell]]) -> str:
    """A pipe table; or HTML if cells are merged, which pipes cannot show."""
    if any(cell.rows > 1 or cell.columns > 1 for row in table for cell in row):
        return "\n".join(["<table>", *(f"<tr>{''.join(map(_html_cell, row))}</tr>" for row in table), "</table>"])
    head, *body = [[cell.text.replace("<", "&lt;").replace("|", "&#124;") for cell in row] for row in table]
    # Renderers drop the cells that lie beyond the header's last.
    width = max(len(row) for row in table)
    head += [""] * (width - len(head))
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * width, *body])


def _html_cell(cell: Cell) -> str:
    tag = "th" if cell.is_header else "td"
    spans = "".join(f' {name}="{n}"' for name, n in (("rowspan", cell.rows), ("colspan", cell.columns)) if n > 1)
    return f"<{tag}{spans}>{html.escape(cell.text, quote=False)}</{tag}>"
