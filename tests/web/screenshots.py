"""Play the demo, and take a screenshot of every page of the inspector: light and dark, wide and narrow."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import warnings
from fnmatch import fnmatch
from pathlib import Path

import counterfoil
from tests.support.chat import says, user
from tests.support.cli import COUNTERFOIL
from tests.support.inspector import chromium, serving
from tests.web.sample import furnish

RUN = {"session": "demo-fix-totals"}
WIDTHS = {"wide": 1280, "narrow": 390}
OF_A_SESSION = ("timeline", "view", "cost", "artifacts", "edits", "drift", "unknown")
TALLEST = 2_400

# The elements that stick out of the window, or whose text is cut off without an ellipsis to say so.
SPILLS = """() => [...document.querySelectorAll("main *, header *")].filter((element) => {
    if (element.closest("svg, option, .gist *, .title *") || !element.checkVisibility()) return false;
    const style = getComputedStyle(element);
    if (element.matches("input, textarea")) {
        const pen = Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), {
            font: `${style.fontSize} ${style.fontFamily}`,
        });
        const room = element.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
        return !element.value && pen.measureText(element.placeholder).width > room;
    }
    const isCut = element.scrollWidth > element.clientWidth + 1 && style.textOverflow !== "ellipsis";
    return element.getBoundingClientRect().right > innerWidth + 1 || (isCut && style.display !== "inline");
}).map((element) => element.outerHTML.slice(0, 100))"""


def pages_of_logs(location, logs):
    with counterfoil.open(location) as store:
        before = {info.name for info in store.sessions()}
        store.sync_logs(*logs)
        names = [info.name for info in store.sessions(children=False) if info.name not in before]
    return {
        f"log-{number}-{path}": (f"/{path}", {"session": name})
        for number, name in enumerate(sorted(names), 1)
        for path in OF_A_SESSION
    }


def pages(location, picture):
    """Each page's name, path and parameters. What the demo lacks is added."""
    with counterfoil.open(location) as store:
        furnish(store, Path(location).with_name("logs"))
        image = store.artifacts.put(picture, label="screenshot of the login page").handle
        chat = [user("Why was I charged less than my invoice?"), says("A rounding error, now fixed.")]
        store.conversations.write("order:131", "support-chat", json.dumps({"messages": chat}))
        stored = [store.artifacts.info(handle) for handle in store.handles(**RUN)]
        log, orders = (
            next(a.handle for a in stored if a.tool == tool) for tool in ("get_log", "list_orders")
        )
        call = next(store.session(RUN["session"]).events(kinds=["intent"])).position
        edit = store.session(RUN["session"]).receipts(limit=1)[0].position
        store.session("just-started")
        store.session(RUN["session"]).snapshot(snapshot := Path(location).with_name("snapshot"))
        with warnings.catch_warnings(action="ignore"):  # that its mount goes unchecked
            store.restore(snapshot, name="restored")
    empty = {"session": "just-started"}
    return {
        "home": ("/", {}),
        "search": ("/", {"q": "test"}),
        "search-nothing": ("/", {"q": "axolotl"}),
        "usage": ("/usage", {}),
        "usage-nothing": ("/usage", {"project": "support"}),
        "timeline": ("/timeline", RUN),
        "timeline-end": ("/timeline", {**RUN, "until": "end"}),
        "timeline-search": ("/timeline", {**RUN, "q": "invoice"}),
        "timeline-replays": ("/timeline", {"session": "demo-kill"}),
        "event": ("/event", {**RUN, "at": call}),
        "view": ("/view", {**RUN, "step": 25, "from": 34}),
        "view-start": ("/view", {**RUN, "step": 3}),
        "cost": ("/cost", RUN),
        "cost-priced": ("/cost", {**RUN, "price": 3}),
        "artifacts": ("/artifacts", RUN),
        "artifacts-search": ("/artifacts", {**RUN, "q": "pepper mill"}),
        "all-artifacts": ("/artifacts", {}),
        "artifact": ("/artifact", {"handle": log}),
        "artifact-search": ("/artifact", {"handle": log, "q": "below the invoice"}),
        "artifact-json": ("/artifact", {"handle": orders}),
        "artifact-image": ("/artifact", {"handle": image}),
        "edits": ("/edits", RUN),
        "change": ("/change", {**RUN, "at": edit}),
        "undo": ("/undo", RUN),
        "undo-linked": ("/undo", RUN),
        "drift": ("/drift", RUN),
        "drift-unchecked": ("/drift", {"session": "restored"}),
        "waiting": ("/unknown", {}),
        "conversations": ("/conversations", {"key": "order:131"}),
        "conversation": ("/conversations", {"key": "order:131", "id": "support-chat"}),
        "audit": ("/audit", {}),
        "refusal": ("/timeline", {"session": "mistyped"}),
        **{f"empty-{path}": (f"/{path}", empty) for path in OF_A_SESSION},
    }


def shoot(page, address, name, directory, variants):
    spills = []
    page.goto(address)
    if name == "undo":
        page.get_by_role("button", name="Preview").click()
        page.wait_for_load_state()
    for theme, size in variants:
        page.emulate_media(color_scheme=theme)
        page.set_viewport_size({"width": WIDTHS[size], "height": 800})
        clip = {"x": 0, "y": 0, "width": WIDTHS[size], "height": TALLEST}
        page.screenshot(path=directory / f"{name}-{theme}-{size}.png", full_page=True, clip=clip)
        spills += [f"{name}, {size}: {element}" for element in page.evaluate(SPILLS)]
    return spills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", default=["*"], help="only these pages, which may be patterns")
    parser.add_argument("--logs", nargs="+", default=[], metavar="PATH", help="show these agents' logs too")
    options = parser.parse_args()
    variants = list(itertools.product(("light", "dark"), WIDTHS))
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        location = f"{scratch}/store"
        demo = [*COUNTERFOIL, "demo", "--store", location]
        subprocess.run(demo, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "TMPDIR": scratch})
        with serving(location) as inspector:
            page = browser.new_page()
            spills = shoot(page, inspector.url("/"), "login", options.directory, variants)
            found = pages(location, (options.directory / "login-light-wide.png").read_bytes())
            found |= pages_of_logs(location, options.logs) if options.logs else {}
            page.goto(inspector.link)
            for name in (name for name in found if any(fnmatch(name, each) for each in options.names)):
                path, parameters = found[name]
                spills += shoot(page, inspector.url(path, **parameters), name, options.directory, variants)
    print(f"The screenshots are in {options.directory}.")
    sys.exit("\n".join(["Text spills over or is cut off:", *spills]) if spills else 0)


if __name__ == "__main__":
    main()
