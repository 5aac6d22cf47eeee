"""The arguments of `vllm serve`."""

import argparse


def parse(argv, version):
    parser = argparse.ArgumentParser(prog="vllm serve", allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--host")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--uds")
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--max-num-seqs", type=int)
    parser.add_argument("--max-model-len", type=int, default=16384)
    parser.add_argument("--api-key", nargs="+")
    options, others = parser.parse_known_args(argv)
    if version != "0.11.2" and "--disable-log-requests" in others:
        parser.error("unrecognized arguments: --disable-log-requests")
    return options
