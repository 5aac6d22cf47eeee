import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from olmwatch.cli import app

COMMANDS = list(typer.main.get_command(app).commands)
LIGHT = {"olmwatch", "typer", "click", "shellingham", "annotated_doc", "typing_extensions"}


def invoke(*words, **env):
    return CliRunner().invoke(app, words, env=env, prog_name="olmwatch")


def test_help_loads_nothing_but_typer_and_the_light_part_of_the_standard_library():
    program = (
        "import contextlib, sys\n"
        "before = set(sys.modules)\n"
        "from olmwatch.cli import app\n"
        "with contextlib.suppress(SystemExit):\n"
        "    app(['--help'])\n"
        "print(*set(sys.modules) - before, file=sys.stderr)"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    loaded = {module.partition(".")[0] for module in ran.stderr.split()}
    assert "olmwatch" in loaded
    assert loaded - LIGHT - sys.stdlib_module_names == set()
    assert not loaded & {"asyncio", "sqlite3", "ssl"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example_and_none_of_the_wrappers_flags(command):
    shown = invoke(command, "--help")
    assert shown.exit_code == 0
    assert "olmwatch" in shown.output.partition("Example: ")[2]
    assert not [flag for flag in ("--workspace ", "--server-url", "--preconvert", "--pdf ") if flag in shown.output]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pip", ["pipeline"]), ("run --ou", ["--out"]), ("pipeline ws --pdf", ["--pdfs", "--pdf_profile"])],
)
def test_the_shell_completes_commands_and_flags(typed, offered):
    words = {"COMP_WORDS": f"olmwatch {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert invoke(_OLMWATCH_COMPLETE="complete_bash", **words).output.split() == offered
