"""Taking another program's invisible text out of a page."""

from collections.abc import Sequence

import pikepdf
from pikepdf import ContentStreamInlineImage, ContentStreamInstruction, Dictionary, Name, Object, Pdf, Stream

_INVISIBLE = 3
_SHOWS = {"Tj", "TJ", "'", '"'}
_DEEPEST = 8  # Forms within forms. One may draw itself.

_Instruction = ContentStreamInstruction | ContentStreamInlineImage


def remove(pdf: Pdf, page: pikepdf.Page) -> None:
    """Other pages may share its streams and resources, so what changes is a copy."""
    if cleaned := _cleaned(pdf, page.obj, page.obj.get(Name.Resources), mode=0, depth=0):
        page.obj.Contents, page.obj.Resources = pdf.make_stream(cleaned[0]), cleaned[1]


def _cleaned(
    pdf: Pdf, owner: Object, resources: Object | None, mode: object, depth: int
) -> tuple[bytes, Object] | None:
    """The content and the resources of a page or a form, or None if they have no invisible text."""
    resources = Dictionary(dict(resources.items()) if isinstance(resources, Dictionary) else {})
    instructions = pikepdf.parse_content_stream(owner)
    unwanted, drawn = _survey(instructions, mode)
    forms = resources.get(Name.XObject)
    copies = {}
    for name, its_mode in drawn.items() if isinstance(forms, Dictionary) and depth < _DEEPEST else ():
        form = resources.XObject.get(name)
        if not isinstance(form, Stream) or form.get(Name.Subtype) != Name.Form:
            continue
        if cleaned := _cleaned(pdf, form, form.get(Name.Resources, resources), its_mode, depth + 1):
            keys = {key: value for key, value in form.items() if key not in ("/Length", "/Filter", "/DecodeParms")}
            copies[name] = pdf.make_stream(cleaned[0], keys | {"/Resources": cleaned[1]})
    if copies:
        resources.XObject = Dictionary(dict(resources.XObject.items()) | copies)
    elif not unwanted:
        return None
    return pikepdf.unparse_content_stream([each for n, each in enumerate(instructions) if n not in unwanted]), resources


def _survey(instructions: Sequence[_Instruction], mode: object) -> tuple[set[int], dict[str, object]]:
    """Which of them show invisible text, and the objects that they draw, each with the text mode that it inherits."""
    unwanted: set[int] = set()
    pending: list[int] = []  # Visible text that follows on without a move would shift if these went.
    drawn: dict[str, object] = {}
    saved = []
    for number, instruction in enumerate(instructions):
        operator = str(instruction.operator)
        if operator in ("ET", "Td", "TD", "Tm", "T*"):
            unwanted.update(pending)
            pending.clear()
        elif operator in _SHOWS:
            pending = [*pending, number] if mode == _INVISIBLE else []
        elif operator == "q":
            saved.append(mode)
        elif operator == "Q" and saved:
            mode = saved.pop()
        elif operator == "Tr" and instruction.operands:
            mode = instruction.operands[0]
        elif operator == "Do" and instruction.operands:
            name = str(instruction.operands[0])
            drawn[name] = mode if drawn.get(name, mode) == mode else 0
    return unwanted | set(pending), drawn
