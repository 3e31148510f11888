"""The HTML report, in headless Chromium."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import Select

from forge_lcdl.benchmarks import BenchmarkCase, BenchmarkSuite

from support import live, parity_model, parity_suite, run, write

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture(scope="module")
def browser():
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


@pytest.fixture
def page(browser):
    """Opens page.html, and returns a function that finds its elements."""

    def open_page():
        browser.get(Path("page.html").absolute().as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_page
    assert browser.get_log("browser") == []


@pytest.fixture
def two_models(gateway, page):
    """Opens the page of a run in which m1 broke six cases of twenty, and the dearer m99 none."""
    tables = [f"[tool.lcdl.models.m{price}]\nprice = {{input = {price}, output = 0}}\n" for price in (1, 99)]
    write("pyproject.toml", "".join(tables))
    live(20, model=["m1", "m99"], out="base.json")
    models = {"m1": parity_model(wrong=range(6)), "m99": parity_model()}
    gateway.respond = lambda call: models[call.body["model"]](call)
    live(20, model=["m1", "m99"], baseline="base.json", min_pass_rate=0.8, html="page.html")
    return page()


def test_the_heading_and_plots_show_the_verdict(two_models):
    find = two_models
    assert find("h1")[0].text == "FAIL parity"
    worse = float(find("#rates circle")[0].get_attribute("cx"))
    better = float(find("#rates circle")[1].get_attribute("cx"))
    gate = float(find("#rates .gate")[0].get_attribute("x1"))
    assert worse < gate < better
    assert len(find("#costs circle")) == 2


def test_each_model_has_a_confusion_matrix(two_models):
    find = two_models
    assert [cell.text for cell in find(".matrix td")] == ["7", "3", "3", "7", "10", "", "", "10"]


def test_a_link_shows_only_the_cases_that_broke(two_models):
    find = two_models
    find("a[data-change=broke]")[0].click()
    assert find("#count")[0].text == "6 of 40"
    assert len(find("#rows tr")) == 6
    assert [cell.text.splitlines()[0] for cell in find("#rows tr:first-child td")] == [
        "n0",
        "text: number 0",
        "label: even",
        '{"label": "odd"}',
    ]


def test_ten_thousand_cases_and_77_labels(page):
    labels = [f"label_{n}" for n in range(77)]
    cases = []
    for n in range(10_000):
        expect = {"label": labels[n % 77]}
        fake = expect
        if n % 10 == 0:
            fake = {"label": labels[0]}
        cases.append(BenchmarkCase(f"c{n}", "llm_enum_route", {"text": f"text {n}."}, expect, fake))
    result = run(BenchmarkSuite("big", cases=cases, input={"labels": labels}), html="page.html")
    find = page()
    assert len(find("#rows tr")) == 100
    assert len(find(".matrix tbody tr")) == 77
    find("#more")[0].click()
    assert len(find("#rows tr")) == 200
    Select(find("#outcome")[0]).select_by_value("not-passed")
    assert find("#count")[0].text == f"{result.failed} of 10,000"
    find("#search")[0].send_keys("TEXT 9990.")
    assert [row.text.split()[0] for row in find("#rows tr")] == ["c9990"]


def test_text_stays_text_and_nothing_is_fetched(browser, page):
    markup = '"><img src=x onerror="alert(1)"></script><script>alert(2)</script><!--'
    suite = parity_suite(1, input={"labels": [markup, "even"]})
    case = replace(suite.cases[0], case_id=markup, input={"text": markup}, fake={"label": markup})
    run(replace(suite, suite_id=markup, name=markup, cases=[case]), html="page.html")
    find = page()
    assert find("img") == []
    assert len(find("script")) == 2
    assert find("#rows td div")[0].text == markup
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_light_and_dark(browser, page):
    run(parity_suite(1), html="page.html")
    find = page()
    backgrounds = []
    for scheme in ("dark", "light"):
        browser.execute_cdp_cmd(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        )
        backgrounds.append(find("body")[0].value_of_css_property("background-color"))
    assert backgrounds == ["rgba(18, 22, 27, 1)", "rgba(255, 255, 255, 1)"]
