// Every page works without this. It adds the theme switch, keys, and live updates.
"use strict";

const root = document.documentElement;
const POLL_MS = 1000;

if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = localStorage.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
}

function moveFocus(step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const firstInSight = rows.find((row) => row.getBoundingClientRect().top >= 0);
  (current < 0 ? firstInSight : rows[current + step])?.focus();
}

const KEYS = {
  "/": () => (document.querySelector("main input[type=search]") ?? document.querySelector("input[type=search]"))?.focus(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  ArrowLeft: () => document.querySelector("a[rel=prev]")?.click(),
  ArrowRight: () => document.querySelector("a[rel=next]")?.click(),
};

addEventListener("keydown", (event) => {
  const isModified = event.altKey || event.ctrlKey || event.metaKey || (event.shiftKey && event.key !== "/");
  if (isModified || event.target.closest("input, textarea, select") || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});

addEventListener("click", (event) => event.target.closest("[data-theme-switch]") && switchTheme());
addEventListener("change", (event) => event.target.matches("[data-submits]") && event.target.form.requestSubmit());

// The latest HTML of each part that is updated, as the server sent it.
const asServed = new WeakMap();

function remember(within) {
  for (const part of within.querySelectorAll("[data-live], [data-live] > *")) asServed.set(part, part.outerHTML);
}

// What has not changed is never moved, so that open rows, selections, focus and half-written text survive.
function update(part, fresh) {
  if (asServed.get(part) === asServed.get(fresh)) return;
  asServed.set(part, asServed.get(fresh));
  for (const { name } of [...part.attributes]) part.removeAttribute(name);
  for (const { name, value } of fresh.attributes) part.setAttribute(name, value);
  const olds = [...part.children];
  const nodes = [...fresh.childNodes].map((node) => {
    const isIt = (old) => (node.id ? old.id === node.id : asServed.get(old) === asServed.get(node));
    const at = olds.findIndex(isIt);
    return at < 0 ? node : updated(olds.splice(at, 1)[0], node);
  });
  for (const old of [...part.childNodes]) if (!nodes.includes(old)) old.remove();
  nodes.forEach((node, at) => part.childNodes[at] === node || part.insertBefore(node, part.childNodes[at] ?? null));
}

function updated(old, fresh) {
  if (old.matches("[data-live]")) update(old, fresh);
  if (asServed.get(old) === asServed.get(fresh)) return old;
  if (old.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
  for (const box of old.querySelectorAll("textarea")) {
    const twin = fresh.querySelector(`textarea[name="${CSS.escape(box.name)}"]`);
    if (twin) twin.value = box.value;
  }
  return fresh;
}

// A page's own script may change the address that is fetched, and is told when the page has been updated.
async function refresh(main) {
  const asked = { address: location.href };
  dispatchEvent(new CustomEvent("refreshing", { detail: asked }));
  const reply = await fetch(asked.address);
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const focused = document.activeElement.closest("li[id], article[id]")?.id;
  remember(page);
  for (const fresh of page.querySelectorAll("[data-live]:not([data-live] *)")) {
    update(document.getElementById(fresh.id), fresh);
  }
  main.dataset.mark = page.querySelector("main").dataset.mark;
  if (focused && document.activeElement === document.body) {
    document.getElementById(focused)?.querySelector("[data-row]")?.focus({ preventScroll: true });
  }
  dispatchEvent(new CustomEvent("refreshed"));
}

const hasTypedText = () => [...document.querySelectorAll("[data-live] textarea")].some((box) => box.value);

async function poll(main) {
  try {
    const reply = await fetch(main.dataset.pulse, { redirect: "manual" });
    // The page that replaces this one says how to log in, or that the session was deleted.
    if ([401, 403, 404].includes(reply.status) || reply.type === "opaqueredirect") return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const erasure = reply.headers.get("Counterfoil-Erasure");
    const isErased = erasure !== main.dataset.erasure;
    if (isErased && !hasTypedText()) return location.reload();
    const isNewer = main.dataset.mark && (await reply.text()) !== main.dataset.mark;
    if (isErased || (isNewer && !document.hidden)) await refresh(main);
    main.dataset.erasure = erasure;
    delete root.dataset.offline;
  } catch {
    root.dataset.offline = "";
  }
  setTimeout(poll, POLL_MS, main);
}

addEventListener("DOMContentLoaded", () => {
  const main = document.querySelector("main");
  const meant = [".focus .inside mark", ".focus mark, .focus .meant", ".focus"].map((it) => document.querySelector(it));
  meant.find((it) => it?.checkVisibility())?.scrollIntoView({ block: "center" });
  if (main.dataset.pulse) {
    remember(document);
    setTimeout(poll, POLL_MS, main);
  }
});
