"""The arguments of `vllm serve`. Those that the recorded version lacks are refused."""

import argparse
import re
from pathlib import Path

RECORDINGS = Path(__file__).parents[2] / "recordings"
SHORT_FLAGS = ("-tp", "-dp", "-pp", "-q", "-O")
UNDERSTOOD = {
    "--host": {},
    "--port": {"type": int, "default": 8000},
    "--uds": {},
    "--served-model-name": {"nargs": "+"},
    "--max-num-seqs": {"type": int},
    "--max-model-len": {"type": int, "default": 16384},
    "--api-key": {"nargs": "+"},
}


def parse(argv, version):
    parser = argparse.ArgumentParser(prog="vllm", usage="vllm serve [model_tag] [options]", add_help=False)
    parser.add_argument("model")
    listed = (RECORDINGS / f"vllm-{version}" / "serve-flags.txt").read_text().split()
    unlisted = [f"--no-{flag[2:]}" for flag in listed if flag.startswith("--enable-")]  # 0.35 takes these too.
    for flag in dict.fromkeys([*listed, *unlisted, *SHORT_FLAGS]):
        parser.add_argument(flag, **UNDERSTOOD.get(flag, {"nargs": "*"}))
    return parser.parse_args([_plain(word) for word in argv])


def _plain(word):
    """vLLM also takes --max_model_len, and --limit-mm-per-prompt.image for one key of a JSON value."""
    return re.sub(r"^(--[\w-]+)(\.[\w.-]+)?", lambda flag: flag[1].replace("_", "-"), word)
