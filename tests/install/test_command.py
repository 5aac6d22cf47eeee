"""`olmwatch install`, writing under a folder of the test's."""

import stat
import subprocess
import sys
import tomllib

import pytest

from tests.support.daemon import files

CONFIG = "etc/olmwatch/olmwatch.toml"
DROP_IN = "etc/systemd/system/olmwatch.service.d/50-install.conf"
EVERYTHING = [
    "etc/olmwatch/olmwatch.sample.toml",
    CONFIG,
    "etc/systemd/system/olmwatch.service",
    DROP_IN,
    "etc/sysusers.d/olmwatch.conf",
    "etc/tmpfiles.d/olmwatch.conf",
]


def config(root):
    return tomllib.loads((root / CONFIG).read_text())


def test_it_writes_files_that_the_service_can_read_whatever_the_umask(install, root):
    assert install("--engine", "cpu").returncode == 0
    assert files(root) == EVERYTHING
    assert all(path.stat().st_mode & stat.S_IROTH for path in root.rglob("*"))
    assert config(root)["inbox"] == [{"path": "/srv/olmwatch/inbox"}]
    assert f"ExecStart={sys.executable} " in (root / DROP_IN).read_text().replace('"', "")


def test_a_second_run_changes_nothing(install, root):
    install("--engine", "cpu")
    before = {path: path.stat() for path in map(root.joinpath, EVERYTHING)}
    assert install().stdout == "Everything is in place.\n"
    assert all((path.stat().st_ino, path.stat().st_mtime) == (was.st_ino, was.st_mtime) for path, was in before.items())


def test_an_edited_config_is_kept_and_followed(install, root):
    install("--engine", "cpu")
    edited = (root / CONFIG).read_text().replace("/srv/olmwatch", "/data/scans").replace('"cpu"', '"auto"')
    (root / CONFIG).write_text(edited)
    said = install("/srv/other", "--engine", "olmocr").stdout
    assert (root / CONFIG).read_text() == edited
    assert "ReadWritePaths=-/data/scans\n" in (root / DROP_IN).read_text()
    assert "is kept as it is" in said
    assert "silent drop to the CPU" in said


def test_a_dry_run_shows_the_files_and_writes_none(install, root):
    said = install("--dry-run", "--engine", "cpu").stdout
    assert all(f"Would write {root / name}" in said for name in EVERYTHING)
    assert "ReadWritePaths=-/srv/olmwatch" in said
    assert not root.exists()


@pytest.mark.parametrize(
    ("flags", "engine"),
    [
        ((), "cpu"),
        (("--server", "http://127.0.0.1:1"), "olmocr"),
        (("--server", "http://127.0.0.1:1", "--model", "granite-docling"), "docling"),
        (("--engine", "olmocr", "--gpus", "0,1"), "olmocr"),
    ],
)
def test_the_engine_is_written_by_name(install, root, flags, engine):
    assert f"Engine: {engine}, because" in install(*flags).stdout
    assert config(root)["engine"] == engine


def test_the_installing_shell_and_a_server_that_happens_to_run_leave_no_trace(install, root, server):
    install(engine="docling", server__discover=server.url, server__api_key="secret", listen="0.0.0.0:9")
    assert (config(root)["engine"], config(root)["listen"]) == ("cpu", "127.0.0.1:5002")
    assert config(root)["server"] == {"discover": ""}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--engine", "tesseract"), "the command line: engine"),
        (("/tmp/ocr", "--engine", "cpu"), "a /tmp of its own"),
        (("/srv/two\nlines",), "systemd cannot take"),
        (("/var/lib/olmwatch", "--engine", "cpu"), "inside the state folder"),
        (("--smoke-test",), "needs a running service"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(install, root, arguments, words):
    outcome = install(*arguments)
    assert outcome.returncode == 2
    assert words in outcome.stderr
    assert not root.exists()


def test_uninstall_keeps_documents_settings_and_the_administrators_drop_ins(install, root):
    install("--engine", "cpu")
    kept = [CONFIG, "etc/systemd/system/olmwatch.service.d/override.conf", "srv/olmwatch/outbox/a.md"]
    for path in map(root.joinpath, kept[1:]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (root / CONFIG).write_text("not even TOML")
    assert "Kept: every document" in install("--uninstall").stdout
    assert files(root) == kept
    assert install("--uninstall").stdout == "The service is not installed.\n"


def test_a_user_service_stays_within_the_home(install, root):
    assert install("--user", "--engine", "cpu").returncode == 0
    configs = root / "home/writer/.config"
    assert len(files(root)) == len(files(configs)) == 4
    assert 'path = "/home/writer/ocr/inbox"' in (configs / "olmwatch/olmwatch.toml").read_text()
    install("--user", "--uninstall")
    assert files(configs) == ["olmwatch/olmwatch.toml"]


def test_the_wheel_holds_what_install_copies(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())
    included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert all(included[folder] == f"olmwatch/share/{folder}" for folder in ("etc", "systemd"))


def script(pytestconfig, tmp_path, *arguments, driver):
    """A dry run of scripts/install."""
    nvidia_smi = tmp_path / "nvidia-smi"
    nvidia_smi.write_text(f"#!/bin/sh\nexit {0 if driver else 9}\n")
    nvidia_smi.chmod(0o755)
    command = [pytestconfig.rootpath / "scripts/install", "--dry-run", *arguments]
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "PYTHON": sys.executable}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="vLLM has no build for this Python")
def test_the_script_adds_the_gpu_extra_where_there_is_a_driver(pytestconfig, tmp_path):
    said = script(pytestconfig, tmp_path, "/srv/scans", "--gpus", "1", driver=True)
    assert "--venv /opt/olmwatch --no-editable --extra=gpu\n" in said
    assert "+ /opt/olmwatch/bin/olmwatch install --smoke-test /srv/scans --gpus 1\n" in said
    assert "--extra" not in script(pytestconfig, tmp_path, "--no-gpu", driver=True)
    assert "--extra" not in script(pytestconfig, tmp_path, driver=False)
