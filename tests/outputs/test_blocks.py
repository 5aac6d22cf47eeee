import json

from olmwatch.model import Block, Box, Flag, PageResult, Reading
from olmwatch.outputs import blocks

PARTS = (
    Block("", Box(0, 0, 1, 0.5), "row"),
    Block("", Box(0, 0, 0.5, 1), "column"),
    Block("", Box(0, 0.5, 1, 1), "row"),
)
TABLE = Block("a", Box(0.5, 0.5, 1, 1), "table", 0.8, "<table></table>", PARTS)


def test_blocks_json_has_each_page_with_its_boxes_in_fractions():
    pages = {2: PageResult("a", "surya", flags=(Flag.CUT_SHORT,), blocks=(TABLE,)), 3: PageResult("b", "olmocr")}
    first, second = json.loads(blocks.render(Reading("a.pdf", "ab", 0, "surya", pages)))["pages"]
    assert (first["page"], first["flags"]) == (2, ["cut_short"])
    assert first["blocks"][0]["rows"] == [[0.5, 0.5, 1, 0.75], [0.5, 0.75, 1, 1]]
    assert second["blocks"] == [{"order": 1, "label": "page", "box": [0, 0, 1, 1], "text": "b", "confidence": None}]


def test_any_engines_result_takes_suryas_shape_in_pixels():
    found = (Block("a<b\nc", Box(0.1, 0.2, 0.3, 0.4), confidence=0.5), Block("logo", Box(0, 0, 1, 1), "picture"))
    page = blocks.surya_page(PageResult("", "cpu", blocks=found), 200, 100)
    assert page["image_bbox"] == [0, 0, 200, 100]
    assert page["blocks"][0] == {
        "polygon": [[20, 20], [60, 20], [60, 40], [20, 40]],
        "bbox": [20, 20, 60, 40],
        "confidence": 0.5,
        "label": "Text",
        "raw_label": "Text",
        "reading_order": 0,
        "html": "<p>a&lt;b<br/>c</p>",
        "skipped": False,
        "error": False,
    }
    assert [page["blocks"][1][key] for key in ("label", "raw_label", "html", "skipped")] == [
        "Picture",
        "Image",
        "",
        True,
    ]
    assert blocks.surya_page(PageResult("", "none"), 1, 1)["blocks"] == []


def test_a_tables_cells_are_where_its_rows_and_columns_cross():
    [table] = blocks.surya_tables(PageResult("a", "surya", blocks=(TABLE,)), 200, 100)
    assert (table["bbox"], table["image_bbox"]) == ([100, 50, 200, 100], [0, 0, 100, 50])
    assert [(cell["row_id"], cell["bbox"]) for cell in table["cells"]] == [(0, [0, 0, 50, 25]), (1, [0, 25, 50, 50])]
