import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from auditor.outputs.html import CONTENT_SECURITY_POLICY, render_page
from tests.deploy.programs import run_apt


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not any(map(shutil.which, names)):
        run_apt("install", "--no-install-recommends", "chromium", "fonts-dejavu-core")
    return next(filter(None, map(shutil.which, names)))


@pytest.fixture(scope="module")  # no wider: Playwright holds the thread's event loop while it runs
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=find_chromium(), args=["--disable-gpu", "--disable-quic"]
        )


def wait_until_usable(page):
    page.locator("nav .controls:not([hidden])").wait_for()


class SinglePageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        self.end_headers()
        self.wfile.write(self.server.page.encode())


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), SinglePageHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def open_report(browser, server, tmp_path):
    """Yields a function that opens a report. The test fails if the page requests another URL, or logs."""
    unexpected_events = []

    def open_report(report, from_file=False, fragment="", **options):
        server.page = render_page(report)
        file = tmp_path / "report.html"
        file.write_text(server.page)
        url = file.as_uri() if from_file else f"http://127.0.0.1:{server.server_port}/"
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], **options)
        page.on(
            "request",
            lambda request: request.url.split("#")[0] == url or unexpected_events.append(request.url),
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: unexpected_events.append(str(message)))
        page.goto(url + fragment)
        if report and options.get("java_script_enabled", True):
            wait_until_usable(page)
        return page

    yield open_report
    for context in browser.contexts:
        context.close()
    assert unexpected_events == []
