"""Lets Selenium drive Firefox without geckodriver, which Debian 12 lacks.

Firefox's own protocol, Marionette, has WebDriver's commands under other names, sent as `LENGTH:JSON` over TCP.
"""
import json
import socket

from selenium.webdriver.remote.command import Command

from harness import PATIENCE

# Selenium's command: Marionette's, and the parameters that it needs besides Selenium's.
COMMANDS = {
    Command.NEW_SESSION: ("WebDriver:NewSession", {}),
    Command.QUIT: ("Marionette:Quit", {"flags": ["eForceQuit"]}),
    Command.GET: ("WebDriver:Navigate", {}),
    Command.GO_BACK: ("WebDriver:Back", {}),
    Command.REFRESH: ("WebDriver:Refresh", {}),
    Command.GET_CURRENT_URL: ("WebDriver:GetCurrentURL", {}),
    Command.FIND_ELEMENT: ("WebDriver:FindElement", {}),
    Command.CLICK_ELEMENT: ("WebDriver:ElementClick", {}),
    Command.GET_ELEMENT_TEXT: ("WebDriver:GetElementText", {}),
    Command.W3C_EXECUTE_SCRIPT: ("WebDriver:ExecuteScript", {}),
    Command.W3C_ACTIONS: ("WebDriver:PerformActions", {}),
    Command.DELETE_ALL_COOKIES: ("WebDriver:DeleteAllCookies", {}),
    Command.SCREENSHOT: ("WebDriver:TakeScreenshot", {"full": False}),
    Command.NEW_WINDOW: ("WebDriver:NewWindow", {}),
    Command.W3C_GET_CURRENT_WINDOW_HANDLE: ("WebDriver:GetWindowHandle", {}),
    Command.SWITCH_TO_WINDOW: ("WebDriver:SwitchToWindow", {}),
    Command.CLOSE: ("WebDriver:CloseWindow", {}),
}


class Marionette:
    """A `command_executor` for selenium.webdriver.Remote."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), 4 * PATIENCE)
        self.input = self.socket.makefile("rb")
        self.receive()  # the greeting

    def receive(self):
        length = b""
        while (byte := self.input.read(1)) != b":":
            assert byte, "Firefox closed the connection"
            length += byte
        return json.loads(self.input.read(int(length)))

    def call(self, name, parameters):
        message = json.dumps([0, 1, name, parameters]).encode()
        self.socket.sendall(b"%d:%s" % (len(message), message))
        _, _, error, result = self.receive()
        if error:
            return {"status": error["error"], "value": {"message": error["message"]}}
        return result if isinstance(result, dict) and {"value", "sessionId"} & result.keys() else {"value": result}

    def execute(self, command, parameters):
        name, more = COMMANDS[command]
        return self.call(name, {**parameters, **more})

    def close(self):
        self.input.close()
        self.socket.close()
