"""Each page, opened in a real browser."""

import json
import os
import shutil

import pytest

from v2e.cli import main
from v2e.io.images import list_images

HTML_INJECTION_NAME = "<img src=x onerror=alert(1)> \"a&b\" 'é'.jpg"


@pytest.fixture
def open_page(browser):
    def open_and_validate(path):
        """Open a page, and check that it requests nothing else, shows every image and fits a narrow viewport."""
        page = browser.new_page(viewport={"width": 420, "height": 800}, offline=True)
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requested_urls if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert "synthetic data" in page.inner_text("body").lower()
        return page

    return open_and_validate


@pytest.fixture
def query_directory(datasets, tmp_path):
    """A copy of the query images, of which one is named `HTML_INJECTION_NAME`."""
    directory = shutil.copytree(datasets / "AG-ReID.v2/query", tmp_path / "images")
    os.rename(list_images(directory)[0], directory / HTML_INJECTION_NAME)
    return directory


@pytest.fixture
def gallery_path(trained_run, query_directory, tmp_path):
    path = str(tmp_path / "gallery")
    assert (
        main(["index", str(query_directory), "--weights", str(trained_run / "model_final.pth"), "--output", path]) == 0
    )
    return path


def test_evaluation_page_shows_provenance_curves_and_rank_lists(open_page, trained_run):
    page = open_page(trained_run / "report.html")
    provenance = json.loads((trained_run / "results.json").read_text())["AGReIDv2_A2C"]["about"]
    expected_texts = ("model_final.pth", provenance["sha256"][:12], provenance["data"][:12], "Seed\n0")
    assert all(text in page.inner_text("dl") for text in expected_texts)
    assert "45 m" in page.inner_text("body")
    assert page.locator("img[alt^=Training]").count() == 1
    assert page.locator(".worst .strip").count() == 4 * 6
    sixth_rank_list = page.locator(".worst .strip").nth(5)
    assert not sixth_rank_list.is_visible()
    page.get_by_text("Worst queries, 6 to 6").first.click()
    assert sixth_rank_list.is_visible()
    # Matches differ from misses by symbol and border style, not only by color.
    for css_class, symbol, border_style in (("match", "✓", "solid"), ("miss", "✗", "dashed")):
        assert symbol in page.locator(f".{css_class} figcaption").first.inner_text()
        image = page.locator(f".{css_class} img").first
        assert image.evaluate("image => getComputedStyle(image).borderTopStyle") == border_style


def test_search_page_shows_thumbnails_with_escaped_relative_paths(open_page, gallery_path, query_directory, tmp_path):
    os.remove(list_images(query_directory)[-1])
    page_path = tmp_path / "page.html"
    options = ["--image", str(query_directory / HTML_INJECTION_NAME), "--top", "18", "--html", str(page_path)]
    assert main(["search", gallery_path, *options]) == 0
    page = open_page(page_path)
    assert (page.locator(".hit img").count(), page.locator(".missing").count()) == (18, 0)
    assert page.locator(".hit .file").first.inner_text() == f"images/{HTML_INJECTION_NAME}"
    assert page.locator(".hit img").first.get_attribute("alt") == HTML_INJECTION_NAME
    assert "c0" in page.inner_text("body")
    assert "too little data" in page.inner_text(".verdict")
    assert str(tmp_path) not in page_path.read_text()


def test_comparison_page_shows_reason_chart_attention_and_head_box(open_page, model, query_directory, tmp_path):
    pair = [str(query_directory / HTML_INJECTION_NAME), list_images(query_directory)[-1]]
    assert main(["compare", *pair, "--weights", str(model.path), "--html", str(tmp_path / "page.html")]) == 0
    page = open_page(tmp_path / "page.html")
    bar_widths = [bar.bounding_box()["width"] for bar in page.locator(".bar").all()]
    assert len(bar_widths) == 6
    assert bar_widths == sorted(bar_widths, reverse=True)
    assert bar_widths[-1] > 0
    assert page.locator(".maps img").count() == 8
    box = page.locator(".box").first.bounding_box()
    frame = page.locator(".frame").first.bounding_box()
    assert frame["y"] <= box["y"] < box["y"] + box["height"] < frame["y"] + 0.7 * frame["height"]
    assert HTML_INJECTION_NAME in page.inner_text("body")
    assert page.locator("p:not(.synthetic)").first.inner_text() == model.compare(*pair).reason


def test_description_search_page_lists_each_term_for_each_hit(open_page, gallery_path, query_directory, tmp_path):
    page_path = tmp_path / "page.html"
    assert main(["search", gallery_path, "--describe", "female, no coat", "--top", "99", "--html", str(page_path)]) == 0
    page = open_page(page_path)
    assert page.locator("li").count() == 2 * len(list_images(query_directory))
    assert HTML_INJECTION_NAME in page.inner_text("body")
