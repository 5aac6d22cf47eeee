"""Whether vLLM has the model, or could fetch it. The hub is not asked. Blocks."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from olmwatch.doctor import folders
from olmwatch.doctor.findings import Finding, failed, gib, ok, warning

WEIGHTS = (".safetensors", ".bin", ".pt", ".gguf")
NAME_A_MODEL = "Set server.model to a model's id on the hub, or to a folder that holds one"


def check_model(model: str, env: Mapping[str, str], room_needed: int) -> Finding:
    if os.path.isdir(model):
        lack = _lack(Path(model))
        return failed("model", f"{model} {lack}", NAME_A_MODEL) if lack else ok("model", f"{model} holds a model")
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
        return failed("model", f"{model} is not a folder that {folders.user()} can open", NAME_A_MODEL)
    cache = hub_cache(env)
    snapshots = cache / f"models--{model.replace('/', '--')}" / "snapshots"
    if os.access(snapshots, os.R_OK | os.X_OK) and any(_lack(each) is None for each in snapshots.iterdir()):
        return ok("model", f"{model} is in {cache}")
    absence = f"{model} is {'only partly' if os.path.isdir(snapshots) else 'not'} in {cache}"
    if env.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return failed(
            "model", f"{absence}, and HF_HUB_OFFLINE is set", "Copy it there, or set server.model to a folder"
        )
    if refusal := folders.obstacle("model", cache):
        return refusal
    if (free := folders.Disk.under(cache).free) < room_needed:
        remedy = f"Allow {gib(room_needed)} for it, or set HF_HOME in server.env"
        return warning("model", f"{absence}, where only {gib(free)} is free", remedy)
    return warning("model", absence, "vLLM downloads it when it first starts, which can take many minutes")


def hub_cache(env: Mapping[str, str]) -> Path:
    """As huggingface_hub finds it."""
    caches = env.get("XDG_CACHE_HOME") or f"{env.get('HOME') or Path.home()}/.cache"
    home = env.get("HF_HOME") or f"{caches}/huggingface"
    cache = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.abspath(os.path.expanduser(cache)))


def _lack(folder: Path) -> str | None:
    try:
        present = {file.name for file in folder.iterdir() if os.access(file, os.R_OK)}
        shards = {
            shard
            for index in present
            if index.endswith(".safetensors.index.json")
            for shard in json.loads((folder / index).read_text())["weight_map"].values()
        }
    except (OSError, ValueError, LookupError) as error:
        return f"cannot be read ({error})"
    if missing := sorted((shards | {"config.json"}) - present):
        return f"has no {missing[0]} that {folders.user()} can read"
    return None if any(name.endswith(WEIGHTS) for name in present) else "holds no weights"
