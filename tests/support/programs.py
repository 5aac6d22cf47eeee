"""Outside programs that some tests need."""

import os
import shutil

import pytest


def require(program):
    """The program's path. Without it the test is skipped, except in CI, which installs them all."""
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    if path is None:
        unavailable(f"{program} is not installed")
    return path


def unavailable(reason):
    if os.environ.get("OLMTEST_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)
