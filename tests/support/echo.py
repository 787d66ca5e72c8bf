"""A stdio server that starts at once, since it imports no SDK. Its one tool, `send`, echoes its arguments.

`send` reports progress, and replies once the file named by `until` exists. It heeds no cancellation.
"""

import json
import os
import sys
import threading
import time

ECHO_SERVER = [sys.executable, "-IS", __file__]


def say(**body):
    os.write(1, json.dumps({"jsonrpc": "2.0", **body}).encode() + b"\n")


def send(id, arguments, _meta=(), **_):
    if "progressToken" in _meta:
        say(method="notifications/progress", params={"progressToken": _meta["progressToken"], "progress": 1})
    while not os.access(arguments.get("until", "."), os.F_OK):
        time.sleep(0.01)
    if "exit" in arguments:
        os._exit(3)
    say(id=id, result={"content": [{"type": "text", "text": f"{os.getpid()} {arguments}"}]})


def serve():
    for line in sys.stdin:
        asked = json.loads(line)
        if asked["method"] == "tools/call":
            threading.Thread(target=send, args=[asked["id"]], kwargs=asked["params"], daemon=True).start()
        elif asked["method"] == "notifications/initialized":
            say(method="notifications/tools/list_changed")
        elif "id" in asked:
            say(id=asked["id"], result={"tools": [{"name": "send"}]})


if __name__ == "__main__":
    serve()
