"""Headless Chromium, for the tests and benchmarks of the pages."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM_PATH = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None
)
LAPTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1366, "height": 850}, {"width": 390, "height": 800}
_DISABLED_FEATURES = "quic", "gpu", "background-networking", "component-update", "sync"


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in _DISABLED_FEATURES]
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=flags)
        yield browser
        browser.close()


@contextmanager
def open_page(browser, url, viewport=LAPTOP_VIEWPORT):
    """Yield the page once it is ready. Assert that it logs no error and requests no other host."""
    page, errors = browser.new_page(viewport=viewport), []
    allowed_prefixes = url, "data:", "blob:"
    page.set_default_timeout(300_000)  # a first run compiles its kernels
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on(
        "request",
        lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url),
    )
    try:
        page.goto(url)
        while not (errors or page.locator("body[data-ready]").count()):
            page.wait_for_timeout(50)
        assert not errors, errors
        yield page
        assert not errors, errors
    finally:
        page.close()
