// A timeline follows its run for whoever is at its end, and says so when it does not.
"use strict";

addEventListener("DOMContentLoaded", () => {
  const timeline = document.getElementById("timeline");
  const status = document.getElementById("following");
  if (!timeline) return;
  const page = document.documentElement;
  const hasTheEnd = () => "atEnd" in timeline.dataset;
  const isAtBottom = () => scrollY + innerHeight >= page.scrollHeight - 40;
  const isSelecting = () => !getSelection().isCollapsed;
  const toBottom = () => scrollTo(0, page.scrollHeight);

  if (new URLSearchParams(location.search).get("until") === "end") toBottom();
  let wantsTheEnd = hasTheEnd() && isAtBottom();
  let [lastTop, hasNews] = [scrollY, false];
  const isFollowing = () => wantsTheEnd && !isSelecting();

  function show() {
    const why = wantsTheEnd ? "Paused while text is selected." : "Not following the run.";
    const news = hasNews ? " There is more." : hasTheEnd() ? "" : " The run goes on past this page.";
    const words = isFollowing() ? "Following the run. New events appear here." : why + news;
    if (status.firstChild.textContent !== words) status.firstChild.textContent = words;
    status.classList.toggle("paused", !isFollowing());
    status.classList.toggle("behind", !isFollowing() && hasNews);
    status.hidden = !(hasTheEnd() || hasNews || wantsTheEnd);
  }

  // The page may have filled meanwhile, so it is fetched again even if nothing is new.
  function catchUp() {
    if (isFollowing() && !hasTheEnd()) document.querySelector("main").dataset.mark = "stale";
    if (isFollowing() && hasNews) toBottom();
    hasNews &&= !isFollowing();
    show();
  }

  addEventListener("refreshing", ({ detail }) => {
    detail.address = isFollowing() ? timeline.dataset.latest : timeline.dataset.rows;
    history.replaceState(null, "", detail.address);
  });
  addEventListener("refreshed", () => {
    hasNews = true;
    catchUp();
  });
  addEventListener("scroll", () => {
    if (isAtBottom() && hasTheEnd()) wantsTheEnd = true;
    else if (scrollY < lastTop && !isAtBottom()) wantsTheEnd = false;
    lastTop = scrollY;
    catchUp();
  });
  document.addEventListener("selectionchange", catchUp);
  // Whoever opens a row means to read it.
  timeline.addEventListener("click", ({ target }) => {
    if (!target.closest("summary")) return;
    setTimeout(() => {
      wantsTheEnd &&= isAtBottom();
      show();
    });
  });
  status.querySelector("button").addEventListener("click", () => {
    getSelection().removeAllRanges();
    wantsTheEnd = hasNews = true;
    catchUp();
  });
  show();
});
