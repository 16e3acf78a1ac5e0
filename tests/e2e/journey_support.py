"""For journeys through a waiting room in a browser: the visitor's tab, a shop, and other visitors."""
import contextlib
import http.server
import threading
import time

from selenium.common.exceptions import WebDriverException

from harness import PATIENCE, wait_for
from room_support import Visitor


class Tab:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def text(self):
        """What is visible; nothing while a page loads."""
        try:
            return " ".join((self.browser.execute_script("return document.body.innerText") or "").split())
        except WebDriverException:
            return ""

    def see(self, text, screenshot=None):
        """Waits for the text, and returns all that is visible."""
        deadline = time.monotonic() + PATIENCE
        while text not in (shown := self.text()):
            assert time.monotonic() < deadline, f"{text!r} is not in {shown!r}"
            time.sleep(0.1)
        if screenshot:
            self.browser.save_screenshot(str(self.folder / f"{screenshot}.png"))
        return shown

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    def follow(self, selector):
        """Clicks a link or a form's button, and waits for the next page. WebDriver's click may return before the
        request is sent, and going elsewhere then would cancel it."""
        self.mark()
        self.click(selector)
        wait_for(self.has_loaded_another_page, f"the page after {selector}")

    def has_loaded_another_page(self):
        try:
            return self.browser.execute_script("return !document.marked && document.readyState === 'complete'")
        except WebDriverException:
            return False

    def fits_width(self, width):
        return self.browser.execute_script("return document.documentElement.scrollWidth") <= width

    def mark(self):
        """The mark lasts until the next page is loaded."""
        self.browser.execute_script("document.marked = true")

    def is_marked(self):
        return self.browser.execute_script("return document.marked")


class ShopHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if not self.path.startswith("/sale/"):
            self.answer(200, "<form method=post action=/sale/order><button name=buy>Buy</button></form>")
            return
        self.server.sales.append((self.command, self.path))
        match self.server.next_answers.pop(self.path, None):
            case None:
                self.answer(200, "<p>Welcome in")
            case "redirect":
                self.answer(302, "", Location=f"{self.path}/red")
            case "5xx":
                self.answer(503, "<p>The shop is sick")
            case "slow":
                time.sleep(1)
                self.answer(200, "<p>Welcome in")
            case "broken connection":
                pass

    do_POST = do_GET

    def answer(self, status, text, **headers):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "text/html", "Cache-Control": "no-cache", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(f"<link rel=icon href=data:,>{text}".encode())

    def log_message(self, *_):
        pass


class Shop(http.server.ThreadingHTTPServer):
    """It welcomes visitors under /sale/, and has an order form elsewhere."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ShopHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sales = []  # the requests under /sale/, as (method, target)
        self.next_answers = {}  # by path: what to do once, in place of the welcome
        threading.Thread(target=self.serve_forever, args=[0.05]).start()

    def close(self):
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def others_in_line(door, count):
    """They join the line at once, and each keeps coming back for /sale/other until it is let in."""
    waiting = [Visitor("/sale/other") for _ in range(count)]
    over = threading.Event()

    def knock():
        waiting[:] = [visitor for visitor in waiting if not visitor.knock(door)]

    def keep_knocking():
        while not over.wait(0.25):
            knock()

    knock()
    thread = threading.Thread(target=keep_knocking)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
