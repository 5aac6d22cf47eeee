"""IBM's granite-docling-258M. The prompt and the sampling are those of its model card."""

from dataclasses import replace

from olmwatch.engines import doctags
from olmwatch.engines.protocol import Chat, ChatReply, ChatRequest, Serving
from olmwatch.errors import PageError, RequestFailed
from olmwatch.model import Flag, PageResult
from olmwatch.pages.page import Page

PROMPT = "Convert this page to docling."
PICTURE_SIZE = 2048  # The model's preprocessor scales every picture to this.
CONTEXT = 8192
MAX_TOKENS = CONTEXT - 1280  # vLLM 0.11 refuses what could outgrow the context. A picture takes up to 1,150.
TEMPERATURES = (0.0, 0.2, 0.4, 0.7)

# The card also asks for `--revision untied`, which only vLLM versions older than ours need.
SERVING = Serving(
    model="ibm-granite/granite-docling-258M",
    served_name="docling",
    max_model_len=CONTEXT,
    memory_needed=4 << 30,
    args=("--limit-mm-per-prompt", '{"image": 1}'),
)

_FAULTS = {
    "stop": "the reply was empty",
    "length": "the reply was too long",
    "loop": "the model repeated itself",
    "repetition": "the model repeated itself",
}


class DoclingEngine:
    name = "docling"
    picture_size = PICTURE_SIZE

    def __init__(self, model: str) -> None:
        self.recipe = f"{self.name} {model} {PICTURE_SIZE}"

    async def read(self, page: Page, ask: Chat) -> PageResult:
        png = await page.png(PICTURE_SIZE)
        replies: list[ChatReply] = []
        patience_spent = False
        for temperature in TEMPERATURES:
            patient: bool = not patience_spent and sum(reply.finish == "repetition" for reply in replies) == 2
            patience_spent |= patient
            try:
                reply = await ask(_request(png, temperature, patient))
            except RequestFailed as failure:
                fault = str(failure)
                continue
            replies.append(reply)
            if reply.finish == "stop" and (reading := doctags.read(reply.text)).markdown:
                return self._result(page, reading, replies)
            fault = _FAULTS.get(reply.finish, f"the reply ended with {reply.finish!r}")
        for reply in replies:  # The coolest first, which is the most faithful.
            if reply.finish == "length" and (reading := doctags.read(reply.text)).has_text:
                return self._result(page, reading, replies, Flag.CUT_SHORT)
        raise PageError(f"docling gave up after {len(TEMPERATURES)} attempts; in the last, {fault}")

    def _result(self, page: Page, reading: doctags.Reading, replies: list[ChatReply], *flags: Flag) -> PageResult:
        return PageResult(
            text=reading.markdown,
            engine=self.name,
            model=replies[-1].model,
            flags=(*flags, Flag.LOW_CONFIDENCE) if reading.has_empty_table else flags,
            blocks=tuple(replace(block, box=page.to_page(block.box)) for block in reading.blocks),
            input_tokens=sum(reply.input_tokens for reply in replies),
            output_tokens=sum(reply.output_tokens for reply in replies),
        )


def _request(png: bytes, temperature: float, patient: bool) -> ChatRequest:
    keep_tags = {"skip_special_tokens": False}  # DocTags are special tokens, which vLLM would drop.
    return ChatRequest(PROMPT, png, MAX_TOKENS, temperature, picture_first=True, patient=patient, extra=keep_tags)
