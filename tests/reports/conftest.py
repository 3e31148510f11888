import os
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest

from support import wait_until


@pytest.fixture(scope="session")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    driver = shutil.which("chromedriver")
    if not chromium or not driver:
        if os.environ.get("LCDL_REQUIRE_BROWSER"):
            pytest.fail("needs chromium and chromedriver")
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


class Page:
    """page.html, open in the browser."""

    def __init__(self, browser):
        self.browser = browser
        browser.get("about:blank")
        browser.get(Path("page.html").absolute().as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return [found.text for found in self.all(selector)]

    def follow(self, text):
        self.browser.find_element("link text", text).click()
        self.settle()

    def choose(self, name, value):
        next(option for option in self.all(f"[name={name}] option") if option.get_attribute("value") == value).click()
        self.settle()

    def press(self, key):
        self.browser.switch_to.active_element.send_keys(key)
        self.settle()

    def go(self, address):
        self.browser.execute_script("location.hash = arguments[0]", address)
        self.settle()

    def search(self, words):
        self.go(urlencode({"search": words}))
        return self.listed

    def wait_for_the_list(self):
        """Wait until a closed case has left the address, which the browser does in its own time."""
        wait_until(lambda: "case=" not in self.browser.current_url)
        self.settle()

    def settle(self):
        """Let the events that the last step has queued run."""
        self.browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0], 30))")

    def emulate(self, width=1280, scheme="light", height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    @property
    def listed(self):
        return self.texts("#list a")


@pytest.fixture
def open_page(project, browser):
    def open_it():
        page = Page(browser)
        page.emulate()
        return page

    yield open_it
    assert browser.get_log("browser") == []
