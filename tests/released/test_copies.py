"""Where git has a release, its folder must agree with it."""

import re
import subprocess

import pytest
from freeze import frozen_files, git


@pytest.fixture
def commit(release):
    try:
        return git("rev-parse", "--verify", f"{release.name}^{{commit}}").strip()
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip("it needs the release's commit")


def test_the_copies_are_the_commits(release, commit):
    for path, text in frozen_files(commit).items():
        assert (release / path).read_text() == text, path


def test_every_documented_flag_and_variable_is_tried(release, commit):
    name = r"(?<![\w-])--\w[\w-]*\w(?![\w-])|TILEWISE_\w+(?=` \| )"
    pages = git("show", f"{commit}:docs/command.md", f"{commit}:docs/settings.md")
    tried = (release / "commands.txt").read_text() + (release / "bench.json").read_text()
    assert set(re.findall(name, pages)) - set(re.findall(r"[\w-]+", tried)) == set()
