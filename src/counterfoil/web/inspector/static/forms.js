// A form is sent once, what is typed outlives the page, and a menu closes. Every page works without this.
"use strict";

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.matches("[action=logout]")) sessionStorage.clear();
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});

// The second half of a double click may fall on the next page, where another call has taken that place.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

// To answer one card loads a new page, so the text in the others is kept for as long as the tab is.
addEventListener("input", ({ target }) => {
  if (target.dataset.draft) sessionStorage[target.dataset.draft] = target.value;
});

function restoreDrafts() {
  for (const box of document.querySelectorAll("[data-draft]")) box.value ||= sessionStorage[box.dataset.draft] ?? "";
}

addEventListener("DOMContentLoaded", () => {
  const sent = document.querySelector("[data-sent]")?.dataset.sent;
  for (const name of Object.keys(sessionStorage)) if (sent && name.endsWith(sent)) delete sessionStorage[name];
  restoreDrafts();
  new MutationObserver(restoreDrafts).observe(document.querySelector("main"), { childList: true });
});

function closeMenus(unless) {
  for (const menu of document.querySelectorAll("[data-menu][open]")) menu.open = menu.contains(unless);
}

addEventListener("click", (event) => closeMenus(event.target));
addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
