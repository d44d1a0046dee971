"""A minimal Marionette client for the system's Firefox, which Playwright cannot drive."""

import contextlib
import json
import os
import socket
import subprocess
import time

TIMEOUT_SECONDS = 60
# Marionette's own preferences disable most background traffic. Without DNS, the rest cannot start.
PREFERENCES = {
    "marionette.port": 0,  # selects a free port
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "browser.download.folderList": 2,  # selects browser.download.dir
    "browser.download.alwaysOpenPanel": False,
}


def wait_until(get_value):
    """Return the first truthy result of `get_value()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"No result within {TIMEOUT_SECONDS} seconds."
        time.sleep(0.05)
    return value


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive_message()  # the handshake
        self.send_command("NewSession", timeouts={"implicit": 1000 * TIMEOUT_SECONDS})

    def _receive_message(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def send_command(self, name, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive_message()
        assert error is None, error
        return result

    def find_element(self, selector):
        """Wait for an element that matches `selector`, and return its id."""
        result = self.send_command("FindElement", using="css selector", value=selector)
        return next(iter(result["value"].values()))

    def click(self, selector):
        self.send_command("ElementClick", id=self.find_element(selector))

    def send_keys(self, selector, text):
        self.send_command("ElementSendKeys", id=self.find_element(selector), text=text)


@contextlib.contextmanager
def run_firefox(executable, profile_directory, download_directory):
    """Yield a client of a headless Firefox, which is killed on exit."""
    preferences = PREFERENCES | {"browser.download.dir": str(download_directory)}
    (profile_directory / "user.js").write_text(
        "".join(f"user_pref({json.dumps(item)[1:-1]});\n" for item in preferences.items())
    )
    port_file = profile_directory / "MarionetteActivePort"
    command = [executable, "--headless", "--marionette", "--profile", profile_directory]
    environment = os.environ | {"HOME": str(profile_directory), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=environment) as process:
        try:
            port = int(wait_until(lambda: port_file.exists() and port_file.read_text()))
            with (
                socket.create_connection(("127.0.0.1", port), 2 * TIMEOUT_SECONDS) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.kill()
