"""Chromium and Firefox, headless and kept to loopback. Selenium drives both, and both have emulate()."""
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from harness import PATIENCE, free_port, is_listening, program, wait_for
from marionette import Marionette

PHONE, DESKTOP = (360, 640), (1280, 800)


class Chromium(webdriver.Chrome):
    def emulate(self, size, scheme="light", language="en-US", javascript=True):
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                             {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size != DESKTOP})
        self.execute_cdp_cmd("Emulation.setEmulatedMedia",
                             {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        self.execute_cdp_cmd("Emulation.setUserAgentOverride", {"userAgent": "Chromium", "acceptLanguage": language})
        self.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not javascript})


@contextlib.contextmanager
def chromium(cookies=True):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for argument in ("--headless=new", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server",
                     "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(argument)
    if not cookies:
        options.add_experimental_option("prefs", {"profile.default_content_setting_values.cookies": 2})
    with Chromium(service=Service(program("chromedriver")), options=options) as browser:
        yield browser


class Firefox(webdriver.Remote):
    def emulate(self, size, scheme="light", language="en-US", javascript=True):
        """A window cannot be as narrow as a phone, so this sizes the page within it."""
        self.run_privileged("""
            const [[width, height], isDark, language, javascript] = arguments;
            Services.prefs.setIntPref("layout.css.prefers-color-scheme.content-override", isDark ? 0 : 1);
            Services.prefs.setStringPref("intl.accept_languages", language);
            Services.prefs.setBoolPref("javascript.enabled", javascript);
            Object.assign(gBrowser.selectedBrowser.style, {width: `${width}px`, height: `${height}px`});
            gBrowser.selectedBrowser.getBoundingClientRect();""", size, scheme == "dark", language, javascript)

    def run_privileged(self, script, *arguments):
        self.command_executor.call("Marionette:SetContext", {"value": "chrome"})
        try:
            self.execute_script(script, *arguments)
        finally:
            self.command_executor.call("Marionette:SetContext", {"value": "content"})


# Marionette itself turns off updates, telemetry and most other background traffic. Without DNS, the rest goes nowhere.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False, "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False, "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Fewer processes start sooner.
    "fission.autostart": False, "dom.ipc.processCount": 1, "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False, "browser.startup.page": 0,
    # A reload of a form's answer sends the form again, as if the visitor had confirmed that.
    "dom.confirm_repost.testing.always_accept": True,
}


@contextlib.contextmanager
def firefox(cookies=True):
    port = free_port()
    preferences = {**FIREFOX_PREFERENCES, "marionette.port": port}
    if not cookies:
        preferences["network.cookie.cookieBehavior"] = 2
    with tempfile.TemporaryDirectory() as profile:
        Path(profile, "user.js").write_text("".join(f'user_pref("{name}", {json.dumps(value)});\n'
                                                    for name, value in preferences.items()))
        process = subprocess.Popen(
            [program("firefox-esr"), "--headless", "--no-remote", "--marionette", "--remote-allow-system-access",
             "--profile", profile], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            env={"PATH": os.environ["PATH"], "HOME": profile, "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",
                 "MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_HEADLESS_WIDTH": "1600", "MOZ_HEADLESS_HEIGHT": "1200"})
        try:
            wait_for(lambda: is_listening(port) or process.poll() is not None, "Firefox", 4 * PATIENCE)
            with Firefox(Marionette(port), options=webdriver.FirefoxOptions()) as browser:
                yield browser
            process.wait(PATIENCE)
        finally:
            process.kill()
            process.wait()
