"""What a stranger installs."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from manual import ROOT, program


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    """Built from the sdist, so that both are tested."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    (built,) = folder.glob("onepass-*-py3-none-any.whl")
    sources = {path.relative_to(ROOT / "src").as_posix() for path in ROOT.glob("src/onepass/**/*.py")}
    with zipfile.ZipFile(built) as archive:
        assert {"onepass/py.typed", *sources} <= set(archive.namelist())
    return built


def git_url(folder):
    """A repository of its own, so that the test sees uncommitted work, and runs in an unpacked sdist too."""
    clone = folder / "clone"
    shutil.copytree(ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        run(*git, *command, cwd=clone)
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("make", [wheel, git_url])
def test_the_first_examples_run_in_a_clean_environment(make, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", make(tmp_path), cwd=tmp_path)
    for page in ("README.md", "docs/getting-started.md"):
        run(python, "-I", "-W", "error", "-c", program(ROOT / page), cwd=tmp_path)
    printed = run(python, "-I", "-c", "import onepass; print(onepass.__file__); onepass.show_config()", cwd=tmp_path)
    assert printed.startswith(str(tmp_path))
    assert "-bit vectors" in printed
