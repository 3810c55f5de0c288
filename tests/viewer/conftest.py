import shutil
from contextlib import ExitStack

import pytest

from raykiln.octree.npz import write_octree
from raykiln.splats.formats import read_splats
from raykiln.viewer.server import serving
from raykiln.viewer.site import tree_site
from raykiln.viewer.splat_site import splat_site
from tests.trees import make_tree
from tests.viewer.pages import FLAGS, SMALL, Page


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on the PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield (chromium := driver.chromium.launch(executable_path=program, args=FLAGS))
        chromium.close()


@pytest.fixture(scope="session")
def profile(browser):
    """Pages share it, since a new one costs as much as loading the page does."""
    return browser.new_context(reduced_motion="reduce")


@pytest.fixture(scope="session")
def touch_profile(browser):
    return browser.new_context(has_touch=True, is_mobile=True)


@pytest.fixture(scope="session")
def tree_file(tmp_path_factory):
    """Gives the file of one of the kinds in tests.trees."""
    folder = tmp_path_factory.mktemp("trees")

    def file(kind="SH4"):
        if not (folder / f"{kind}.npz").exists():
            write_octree(folder / f"{kind}.npz", make_tree(kind))
        return folder / f"{kind}.npz"

    return file


@pytest.fixture
def serve():
    """Serves an octree or a splat file, and gives the URL."""

    def site_of(path):
        return tree_site(path) if path.suffix == ".npz" else splat_site(path, read_splats(path))

    with ExitStack() as servers:
        yield lambda path: servers.enter_context(serving(site_of(path), "127.0.0.1", 0))


@pytest.fixture
def visit(profile, serve):  # after `serve`, so that pages close before their servers do
    """Opens a URL. The test fails if the page logs an error or asks another server for anything."""
    pages = []

    def open_page(url, size=SMALL, script="", profile=profile):
        pages.append(Page(profile, url, size, script))
        return pages[-1]

    yield open_page
    profile.set_offline(False)
    for page in pages:
        page.tab.close()
    assert [complaint for page in pages for complaint in page.complaints] == []


@pytest.fixture(scope="module")
def shared_page(profile, tree_file):
    """One small page for the tests that only open files in it."""
    with serving(tree_site(tree_file()), "127.0.0.1", 0) as url:
        page = Page(profile, url, SMALL).still()
        yield page
        page.tab.close()
    assert page.complaints == []
