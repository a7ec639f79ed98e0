"""The distribution, installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fleet import clean_environment

ROOT = Path(__file__).parents[2]
UV = str(Path(sys.executable).with_name("uv"))


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def install(folder, requirement):
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    python = folder / "venv" / "bin" / "python"
    run(UV, "pip", "install", "--python", python, "-c", ROOT / "constraints.txt", requirement)
    environment = clean_environment() | {"TENSORMILL_HOME": str(folder / "home")}
    command = python.with_name("tensormill")
    return lambda *words, check=True: run(command, *words, check=check, env=environment, cwd=folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, less what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if not name.startswith("tests/") and (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    who = {f"GIT_{r}_{k}": "test" for r in ("AUTHOR", "COMMITTER") for k in ("NAME", "EMAIL")}
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run("git", *step, cwd=folder, env=os.environ | who)
    return folder


def test_the_demo_runs_from_a_wheel(repository, tmp_path):
    run(UV, "build", "--wheel", "--out-dir", tmp_path, repository)
    tensormill = install(tmp_path, f"{next(tmp_path.glob('*.whl'))}[all]")
    try:
        found = json.loads(tensormill("demo", "--json").stdout)
    finally:
        tensormill("down")
    assert found["accuracy_after"] == found["accuracy_before"] > 0.9


def test_the_bare_install_from_git_is_a_client_that_names_missing_extras(
    repository, tmp_path, stack
):
    tensormill = install(tmp_path, f"tensormill @ git+{repository.as_uri()}")

    for words, extra in [
        (["models"], "all"),
        (["serve"], "server"),
        (["worker", "--role", "cpu"], "cpu"),
    ]:
        assert f"tensormill[{extra}]" in tensormill(*words, check=False).stderr
    call = "import tensormill; print(tensormill.Client().predict('double', [1, 2, 3])['y'])"
    python = tmp_path / "venv" / "bin" / "python"
    assert run(python, "-c", call, env=stack.environment()).stdout == "[[2. 4. 6.]]\n"
