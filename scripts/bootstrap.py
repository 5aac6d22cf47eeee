"""Make .venv match the lock file, with nothing but Python's standard library.

Debian's Python comes without pip, so uv is fetched as the lock file names it, and checked against the hash there.

    bootstrap.py [--dev] [--extra NAME,...] [--venv DIR] [--no-editable] [--newer-vllm]
"""

import argparse
import fcntl
import hashlib
import io
import os
import platform
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache"
NEWER_VLLM = "vllm==0.35.0"  # It cannot share an environment, or a lock file, with the one that olmOCR pins.


def main():
    if not (3, 11) <= sys.version_info[:2] <= (3, 14) or sys.platform != "linux":
        sys.exit("olmwatch needs Linux and Python 3.11 to 3.14. Name another Python with PYTHON=/path/to/python3")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="with the tools for testing")
    parser.add_argument("--extra", action="append", default=[], help="gpu, s3, ray or bench; it stays from then on")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv")
    parser.add_argument("--no-editable", action="store_true", help="so that it no longer needs this folder")
    parser.add_argument("--newer-vllm", action="store_true", help="also a vLLM for Surya, in DIR/newer-vllm")
    args = parser.parse_args()

    record = args.venv / "synced"  # The version, and then each variant that has been installed from it.
    synced = record.read_text().split("\n") if record.exists() and (args.venv / "bin/python").exists() else []
    options = extra_options(args.extra, synced) + ([] if args.dev else ["--no-dev"])
    options += ["--no-editable", "--reinstall-package=olmwatch"] if args.no_editable else []
    inputs = b"".join([bytes(ROOT), *((ROOT / name).read_bytes() for name in ("uv.lock", "pyproject.toml"))])
    version, variant = hashlib.sha256(inputs).hexdigest(), " ".join(options)
    synced = synced if synced[:1] == [version] else [version]
    if variant in synced and not (args.no_editable or args.newer_vllm):
        return
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "bootstrap.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(f"Setting up {args.venv} ...", file=sys.stderr)
        sync(args.venv, options)
        record.write_text("\n".join([*synced, variant]))
        if args.newer_vllm:
            add_newer_vllm(args.venv / "newer-vllm")


def extra_options(asked, synced):
    """Those of earlier calls too, or a new lock file would move the packages that they rest on, and not them."""
    earlier = {word for variant in synced for word in variant.split() if word.startswith("--extra=")}
    return sorted(earlier | {f"--extra={name}" for names in asked for name in names.split(",") if name})


def sync(venv, options):
    python = venv / "bin/python" if (venv / "bin/python").exists() else sys.executable
    # --inexact leaves alone the tools for testing, if an earlier call added them.
    run_uv(venv, "sync", "--frozen", "--inexact", f"--python={python}", *options)


def add_newer_vllm(venv):
    venv = venv.absolute()
    run_uv(venv, "venv", "--no-project", "--allow-existing", f"--python={sys.executable}", venv)
    run_uv(venv, "pip", "install", f"--python={venv / 'bin/python'}", NEWER_VLLM)


def run_uv(venv, *arguments):
    command = [uv(), "--quiet", *arguments]
    # The system's certificates, since a company's proxy is not in uv's own.
    env = {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "300", **os.environ, "UV_PROJECT_ENVIRONMENT": str(venv)}
    env.pop("VIRTUAL_ENV", None)
    if subprocess.run(command, cwd=ROOT, env=env, stdout=sys.stderr, check=False).returncode:
        sys.exit("The packages could not be installed; the reason is above. Run the command again when it is mended.")


def uv():
    import tomllib

    package = next(each for each in tomllib.loads((ROOT / "uv.lock").read_text())["package"] if each["name"] == "uv")
    program = CACHE / f"uv-{package['version']}"
    if program.exists():
        return program
    tags = [f"manylinux_2_{glibc}_{platform.machine()}" for glibc in (17, 28)]
    wheel = next((each for tag in tags for each in package["wheels"] if tag in each["url"]), None)
    if wheel is None:
        sys.exit(f"There is no uv for {platform.machine()}. Install with pip instead: pip install {ROOT}")
    try:
        with urllib.request.urlopen(wheel["url"], timeout=300) as reply:
            content = reply.read()
    except OSError as error:
        sys.exit(f"Cannot download {wheel['url']}: {error}. With only a mirror, use pip instead: pip install {ROOT}")
    if f"sha256:{hashlib.sha256(content).hexdigest()}" != wheel["hash"]:
        sys.exit(f"{wheel['url']} is not what the lock file says it is. Try again; a proxy may have changed it.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        draft = program.with_name("uv.tmp")
        draft.write_bytes(archive.read(next(name for name in archive.namelist() if name.endswith("/scripts/uv"))))
    draft.chmod(0o755)
    return draft.replace(program)


if __name__ == "__main__":
    main()
