"""Firefox, with a record of every request that a page makes and of every error that it has."""

import contextlib
import os
from pathlib import Path
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.common import JavascriptException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from harness import wait_until

# From a block that is set aside for documentation.
OTHER_MACHINE = "192.0.2.1"
# Beyond those that geckodriver switches off.
_NO_BACKGROUND_NETWORKING = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "security.OCSP.enabled": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}
_REPORT_VIOLATIONS = """() => addEventListener("securitypolicyviolation",
    (event) => console.error(`violation of ${event.effectiveDirective}`))"""


class Browser(contextlib.AbstractContextManager):
    def __init__(self, home):
        prefix = Path(os.environ["RECURD_BROWSER_DIR"])
        options = webdriver.FirefoxOptions()
        options.binary_location = str(prefix / "bin/FirefoxApp/firefox")
        options.add_argument("-headless")
        options.accept_insecure_certs = options.enable_bidi = True
        for name, value in _NO_BACKGROUND_NETWORKING.items():
            options.set_preference(name, value)
        environment = {
            "HOME": str(home),
            "LD_LIBRARY_PATH": str(prefix / "lib"),
            "FONTCONFIG_PATH": str(prefix / "etc/fonts"),
            "MOZ_CRASHREPORTER_DISABLE": "1",
        }
        service = webdriver.FirefoxService(
            str(prefix / "bin/geckodriver"), log_output=str(home / "log"), env=environment
        )
        self.driver = webdriver.Firefox(options, service)
        self.requests, self.errors, self._origins = [], [], set()
        self.driver.script.add_preload_script(_REPORT_VIOLATIONS)
        self.driver.script.add_console_message_handler(self._note_error)
        self.driver.script.add_javascript_error_handler(self._note_error)
        self.driver.network.add_event_handler("before_request_sent", self._note_request)

    def __exit__(self, *exception):
        self.driver.quit()

    def _note_error(self, entry):
        self.errors.append(entry.text)

    def _note_request(self, event):
        self.requests.append(event["request"])

    def begin_test(self):
        self.driver.switch_to.new_window("tab")
        self.resize(1400, 900)
        self.requests, self.errors, self._origins = [], [], set()

    def finish_test(self):
        errors, requests = list(self.errors), list(self.requests)
        self.driver.close()
        self.driver.switch_to.window(self.driver.window_handles[0])
        assert errors == []
        assert {urlsplit(each["url"])[:2] for each in requests} == self._origins
        assert {each["method"] for each in requests} <= {"GET"}

    def resize(self, width, height):
        context, size = self.driver.current_window_handle, {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context, size)

    def open(self, url, token=None):
        self._origins.add(urlsplit(url)[:2])
        self.driver.get(url)
        self.wait_for("#devices", "Host memory")
        if token:
            self.sign_in(token)
            self.wait_for("#jobs", " ")

    def sign_in(self, token):
        self.type("#token", token + Keys.ENTER)

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """Of those elements that can be seen."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility()).map((each) => each.innerText)"""
        found = None

        def has_answered():
            """A script that meets the page as it loads again gives nothing, or fails."""
            nonlocal found
            with contextlib.suppress(JavascriptException):
                found = self.run(script, selector)
            return found is not None

        wait_until(has_answered, f"the page can be asked for {selector}")
        return found

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def rows(self, selector):
        return [row.split("\t") for row in self.texts(f"{selector} tbody tr")]

    def wait_for(self, selector, text):
        try:
            wait_until(lambda: text in self.text(selector), f"{selector} says {text!r}")
        except AssertionError as failure:
            failure.add_note(f"The page says:\n{self.text('body')}\n{self.errors}")
            raise

    def click(self, selector):
        def has_clicked():
            with contextlib.suppress(StaleElementReferenceException):
                self.driver.find_element(By.CSS_SELECTOR, selector).click()
                return True

        wait_until(has_clicked, f"{selector} stays long enough to be clicked")

    def drag(self, selector, start, end):
        """Between two shares of the element's width. If they are equal, it only points there."""
        element = self.driver.find_element(By.CSS_SELECTOR, selector)
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        first, last = (round((share - 0.5) * element.rect["width"]) for share in (start, end))
        actions = webdriver.ActionChains(self.driver).move_to_element_with_offset(element, first, 0)
        if first != last:
            actions.click_and_hold().move_to_element_with_offset(element, last, 0).release()
        actions.perform()

    def double_click(self):
        webdriver.ActionChains(self.driver).double_click().perform()

    def type(self, selector, text):
        field = self.driver.find_element(By.CSS_SELECTOR, selector)
        field.clear()
        field.send_keys(text)

    def colors_drawn(self, selector):
        """Those of the page's palette, by number, that a chart's canvas holds."""
        script = """const canvas = document.querySelector(arguments[0] + " canvas");
            if (!canvas?.width) return [];
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            const [pixels, view] = [new Set(), new DataView(data.buffer)];
            for (let at = 0; at < data.length; at += 4)
                if (data[at + 3] === 255) pixels.add(view.getUint32(at) >>> 8);
            const style = getComputedStyle(document.body);
            return [...Array(10).keys()].filter((color) =>
                pixels.has(parseInt(style.getPropertyValue(`--color-${color}`).slice(1), 16)));"""
        return self.run(script, selector)

    def tokens_sent(self):
        headers = (header for request in self.requests for header in request["headers"])
        return {x["value"]["value"] for x in headers if x["name"].lower() == "authorization"}

    def overflows(self):
        return self.run(
            "const root = document.documentElement; return root.scrollWidth > root.clientWidth"
        )
