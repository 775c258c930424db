"""The search page, in a real browser. With V2E_SCREENSHOTS=DIR, each state is saved there at two widths."""

import os

import pytest
from playwright.sync_api import expect
from support import write_random_image

HTML_PAYLOAD = '<img src=x onerror="window.hacked=1">'
MAX_TAB_PRESSES = 200


@pytest.fixture
def page(browser, server_url):
    """The loaded page. It must request no other server, and raise no JavaScript error."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, has_touch=True)
    requested_urls = []
    errors = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(server_url)
    expect(page.locator("#title")).to_have_text("Latest sightings")
    yield page
    assert [url for url in requested_urls if not url.startswith((server_url, "blob:", "data:"))] == []
    assert errors == []
    page.close()


def check_layout(page, state):
    """Assert that nothing overflows horizontally at tablet and desktop widths, and save screenshots if requested."""
    screenshot_directory = os.environ.get("V2E_SCREENSHOTS")
    for width in (768, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        if screenshot_directory:
            page.wait_for_timeout(300)
            page.screenshot(path=f"{screenshot_directory}/{state}-{width}.png")


def click_button(page, name, index=0):
    page.get_by_role("button", name=name, exact=True).nth(index).click()


def assert_results_shown(page, hits):
    for rank, hit in enumerate(hits):
        expect(page.locator(".result").nth(rank)).to_have_attribute("data-id", str(hit.id))
    expect(page.locator(".result")).to_have_count(len(hits))


def test_search_by_dropped_image_with_filters(page, gallery):
    check_layout(page, "start")
    image = gallery.thumbnail(3)
    script = """bytes => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], 'a.jpg', {type: 'image/jpeg'}));
        return transfer;
    }"""
    page.dispatch_event("#drop-zone", "drop", {"dataTransfer": page.evaluate_handle(script, list(image))})
    assert_results_shown(page, gallery.search(image, 12))
    expect(page.locator(".lane button")).to_have_count(12)
    check_layout(page, "image")
    click_button(page, "Show more")
    assert_results_shown(page, gallery.search(image, 24))
    page.get_by_label("drone", exact=True).check()
    assert_results_shown(page, gallery.search(image, 12, camera="drone"))
    expect(page.locator("#timeline b")).to_have_text(["drone"])
    page.fill("#until", "2020-01-01T00:00")
    click_button(page, "Search")
    expect(page.locator("#result-summary")).to_contain_text("none for these cameras and times")
    check_layout(page, "empty")
    click_button(page, "Start again")
    expect(page.locator("#title")).to_have_text("Latest sightings")


def test_description_feedback_and_report_work_by_keyboard(page, gallery, browser, tmp_path):
    def tab_to(selector):
        for _ in range(MAX_TAB_PRESSES):
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"{selector} is not reachable by Tab")

    description = "a woman near a kite"
    tab_to("#description")
    page.keyboard.type(f"{description}\n")
    hits = gallery.describe(description, 12)
    first, second, *_ = hits
    assert_results_shown(page, hits)
    expect(page.locator("#ignored-words")).to_have_text("Words that were not used: near, kite")
    for selector in (".result:nth-child(1) .positive", ".result:nth-child(2) .negative"):
        tab_to(selector)
        page.keyboard.press("Space")
    check_layout(page, "marked")
    tab_to("#refine-search")
    page.keyboard.press("Enter")
    assert_results_shown(page, gallery.search(first, 12, description=description, unlike=[second]))
    tab_to("#save-report")
    page.keyboard.press("Enter")
    page.keyboard.type(HTML_PAYLOAD)
    check_layout(page, "saving")
    with page.expect_download() as download:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
    download.value.save_as(tmp_path / "report.html")
    report = browser.new_page(offline=True)
    report.goto((tmp_path / "report.html").as_uri())
    assert HTML_PAYLOAD in report.inner_text("body")
    assert f"sighting {first.id}" in report.inner_text("table")
    assert report.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
    assert str(tmp_path) not in report.content()
    check_layout(report, "report")


def test_search_by_box_drawn_on_video_frame(page, gallery):
    sighting = gallery.sighting(int(page.locator(".result").first.get_attribute("data-id")))
    page.locator(".result .preview").first.tap()
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    page.evaluate("() => { const video = document.querySelector('video'); video.pause(); video.currentTime = 3 }")
    check_layout(page, "playing")
    click_button(page, "Pick someone in this frame")
    expect(page.locator("#crop-box")).to_be_focused()
    before = page.locator("#crop-box").bounding_box()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Shift+ArrowDown")
    after = page.locator("#crop-box").bounding_box()
    crop_area = page.locator("#crop-area").bounding_box()
    assert after["x"] > before["x"]
    assert after["height"] > before["height"]
    _, left, top, width, height = sighting.boxes[20] * crop_area["width"] / 640
    page.mouse.move(crop_area["x"] + left, crop_area["y"] + top)
    page.mouse.down()
    page.mouse.move(crop_area["x"] + left + width, crop_area["y"] + top + height)
    page.mouse.up()
    check_layout(page, "drawing")
    click_button(page, "Search for this person")
    expect(page.locator("#title")).to_have_text("Best 12 of 24 sightings")
    expect(page.locator(".result").first).to_have_attribute("data-id", str(sighting.id))


def test_player_continues_into_next_file_and_estimated_times_are_marked(page, gallery, spanning_sighting, tmp_path):
    write_random_image(tmp_path / "crops/a.png")
    gallery.build(gallery.directory, tmp_path / "crops", gallery.model, camera="porch")
    page.reload()
    page.get_by_label("porch", exact=True).check()
    expect(page.locator(".result")).to_have_count(2)
    expect(page.locator(".result .timestamp").first).to_contain_text("(estimated)")
    result = page.locator(f'.result[data-id="{spanning_sighting.id}"]')
    expect(result.locator(".timestamp")).to_have_text("2026-05-31 14:30:00")
    check_layout(page, "estimated")
    with page.expect_response(lambda response: "clip?segment=1" in response.url and response.ok):
        result.locator(".preview").click()
    expect(page.locator("#player-source")).to_contain_text("20260531_143002.mp4, 0:00 to 0:01, file 2 of 2")
    check_layout(page, "second-file")


def test_compare_reports_cooccurring_sightings_as_different(page):
    click_button(page, "Compare")
    expect(page.locator("#notice")).to_contain_text("second sighting")
    click_button(page, "Compare", 1)
    expect(page.locator("#comparison-decision")).to_have_text("Two different people.")
    check_layout(page, "comparing")
    page.keyboard.press("Escape")
    expect(page.locator("#comparison")).to_be_hidden()


def test_remove_requires_confirmation(page, gallery):
    removed_id = int(page.locator(".result").first.get_attribute("data-id"))
    click_button(page, "Remove")
    check_layout(page, "removing")
    page.keyboard.press("Enter")
    assert len(gallery) == 24
    click_button(page, "Remove")
    click_button(page, "Remove it")
    expect(page.locator("#gallery-summary")).to_contain_text("23 sightings")
    assert removed_id not in [sighting.id for sighting in gallery.sightings()]
    assert_results_shown(page, gallery.sightings(latest=12))


def test_busy_and_error_states_are_shown_and_names_are_escaped(page, gallery, tmp_path):
    gallery.build(
        gallery.directory, write_random_image(tmp_path / f"{HTML_PAYLOAD}.png"), gallery.model, camera=HTML_PAYLOAD
    )
    pending_routes = []
    page.route("**/api/search", lambda route: pending_routes.append(route))
    page.fill("#description", "a man")
    click_button(page, "Search")
    expect(page.locator("#title")).to_have_text("Searching…")
    check_layout(page, "busy")
    pending_routes[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    page.unroute("**/api/search")
    page.fill("#description", "beside the mill pond")
    click_button(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text("states nothing")
    check_layout(page, "error")
    page.fill("#description", "a man")
    page.fill("#since", "2026-01-02T00:00")
    page.fill("#until", "2026-01-01T00:00")
    click_button(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text('is earlier than "From"')
    page.set_input_files("#file-input", {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"hello"})
    expect(page.get_by_role("alert")).to_contain_text("notes.txt is not an image")
    click_button(page, "Start again")
    expect(page.locator(".camera").first).to_have_text(HTML_PAYLOAD)
    (gallery.directory.parent / "drone.mp4").unlink()
    page.locator(".result .preview").nth(1).click()
    expect(page.locator("#player-status")).to_contain_text("drone.mp4 is not at its indexed path")
    check_layout(page, "missing-video")
    assert page.evaluate("window.hacked") is None
