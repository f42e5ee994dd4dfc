import gc
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
import toy
from needs import need

import lablib
from labcourse.notebooks import release
from labcourse.runner import sandbox
from labcourse.runner.pool import Pool, Settings
from lablib import settings

# These hold gigabytes of weights, so one worker takes them in turn. Any other file goes to whichever is free.
HEAVY = {
    "test_decoding",
    "test_experiments",
    "test_routers",
    "test_lessons",
    "test_live",
    "test_widgets",
} | {"test_recorded", "test_fast", "test_service", "test_book", "test_jupyterhub", "test_speculation"}


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="Add the slow tests: every lesson, browser, servers, hub, install."
    )


def pytest_xdist_setupnodes(specs):
    """Share the cores out, since threads that wait for each other crawl when they must also take turns."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // len(specs))))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:  # the plain run needs no program that start.py does not install
        if {"bubblewrap", "chromium", "host"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    for item in items:
        item.add_marker(pytest.mark.xdist_group("heavy" if item.path.stem in HEAVY else item.path.stem))


def pytest_collection_finish():
    """The imported libraries live to the end, and the garbage collector need not walk them each time."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def environment():
    """The quick size, none of the user's settings, and an OLLAMA_HOST of our own at which nothing listens."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith(("LABLIB_", "OPENAI_"))]:
            patch.delenv(name)
        patch.setenv("LABLIB_SIZE", "quick")
        patch.setenv("LABLIB_DEVICE", "cpu")
        patch.setenv("OLLAMA_HOST", f"127.0.0.1:{silent.getsockname()[1]}")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LABLIB_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def fetched():
    from lablib.models import hub

    for name in settings.BASE_MODEL, settings.SMALL_MODEL, settings.MOE_MODEL:
        hub.download(name)


@pytest.fixture(scope="session")
def gpt2():
    return lablib.load(settings.BASE_MODEL)


@pytest.fixture(scope="session")
def small():
    return lablib.load(settings.SMALL_MODEL)


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    need(shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def toy_solutions(tmp_path_factory):
    return toy.write_solutions(tmp_path_factory.mktemp("solutions"))


@pytest.fixture(scope="session")
def bubblewrap():
    need(*sandbox.status())


@pytest.fixture(scope="session")
def lesson(toy_solutions):
    return release.read_lesson(toy_solutions / f"{toy.NAME}.ipynb")


@pytest.fixture(scope="session")
def pool():
    """One warm judge for all the tests that need no marks folder."""
    with Pool(Settings(sandbox.find()), jobs=1) as judges:
        yield judges
