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
  "/": () => document.querySelector("input[type=search]")?.focus(),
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

// What has not changed stays in place, so that open rows, selections, focus and half-written text survive.
const asServed = new WeakMap();
const STAYS = ".timeline > [id], article[id]";

function remember(within) {
  for (const part of within.querySelectorAll(`${STAYS}, [data-live]`)) asServed.set(part, part.outerHTML);
}

function update(part, fresh) {
  if (asServed.get(part) === asServed.get(fresh)) return;
  for (const row of fresh.querySelectorAll(STAYS)) {
    const old = document.getElementById(row.id);
    if (old && asServed.get(old) === asServed.get(row)) row.replaceWith(old);
    else if (old?.querySelector("details[open]")) row.querySelector("details").open = true;
  }
  part.replaceWith(fresh);
}

async function refresh(main) {
  const reply = await fetch(location.href);
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const { activeElement } = document;
  const top = scrollY;
  const isFollowing = main.querySelector(".live") && top > 0 && top + innerHeight >= root.scrollHeight - 40;
  remember(page);
  for (const fresh of page.querySelectorAll("[data-live]")) update(document.getElementById(fresh.id), fresh);
  main.dataset.mark = page.querySelector("main").dataset.mark;
  activeElement.focus({ preventScroll: true });
  scrollTo(0, isFollowing ? root.scrollHeight : top);
  // Whoever is watching the end goes on watching it, also when it moves past this page.
  if (isFollowing && !main.querySelector(".live")) {
    const address = new URL(location);
    for (const name of ["after", "at"]) address.searchParams.delete(name);
    address.searchParams.set("until", "end");
    history.replaceState(null, "", address);
    await refresh(main);
    scrollTo(0, root.scrollHeight);
  }
}

async function poll(main) {
  try {
    const isSelecting = !getSelection().isCollapsed;
    if (!document.hidden && !isSelecting) {
      const reply = await fetch(main.dataset.pulse);
      if ([401, 403].includes(reply.status)) return location.reload(); // to the page that says how to log in
      if (!reply.ok) throw new Error(reply.statusText);
      if ((await reply.text()) !== main.dataset.mark) await refresh(main);
      delete root.dataset.offline;
    }
  } catch {
    root.dataset.offline = "";
  }
  setTimeout(poll, POLL_MS, main);
}

addEventListener("DOMContentLoaded", () => {
  const main = document.querySelector("main");
  document.querySelector(".focus")?.scrollIntoView({ block: "center" });
  if (new URLSearchParams(location.search).get("until") === "end") scrollTo(0, root.scrollHeight);
  if (main.dataset.pulse) {
    remember(document);
    setTimeout(poll, POLL_MS, main);
  }
});
