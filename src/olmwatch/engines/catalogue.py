"""The engines that talk to a model server."""

from collections.abc import Callable
from typing import NamedTuple

from olmwatch.engines import docling, olmocr
from olmwatch.engines.protocol import ChatReply, ChatRequest, Engine, Serving
from olmwatch.settings import Settings


class ModelEngine(NamedTuple):
    serving: Serving
    make: Callable[[str, Settings], Engine[ChatRequest, ChatReply]]  # From the model's name and the settings.


MODEL_ENGINES = {
    "olmocr": ModelEngine(olmocr.SERVING, lambda model, settings: olmocr.OlmocrEngine(model, settings.olmocr)),
    "docling": ModelEngine(docling.SERVING, lambda model, settings: docling.DoclingEngine(model)),
}
DEFAULT = "olmocr"


def engine_for(models: list[str]) -> str:
    """The engine that suits a server, going by the names of its models."""
    return next((name for name in MODEL_ENGINES if any(name in model.lower() for model in models)), DEFAULT)
