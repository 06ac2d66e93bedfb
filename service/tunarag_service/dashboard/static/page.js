// Shows times in the reader's zone, and keeps a page up to date. Every page works without it.
(() => {
  "use strict";

  const main = document.querySelector("main");
  const offline = document.getElementById("offline");
  let shown = main.innerHTML;

  function localizeTimes() {
    for (const time of main.querySelectorAll("time")) {
      time.title = time.textContent;
      time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    }
  }

  function inUse() {
    const typing = main.querySelector("input[type=search]:focus");
    return document.hidden || typing || main.matches(":active") || !getSelection().isCollapsed;
  }

  // Keeps what the reader has done: ticks, focus and sideways scrolling.
  function replaceWith(fresh) {
    const all = (selector) => [...main.querySelectorAll(selector)];
    const controls = "a, button, input";
    const nameOf = (control) => control.href || control.value || control.textContent;
    const ticked = new Set(all(":checked").map((box) => box.value));
    const scrolled = all(".scroll").map((box) => box.scrollLeft);
    const [focused] = all(":focus").map(nameOf);
    const top = scrollY;
    main.replaceChildren(...fresh.childNodes);
    all("[type=checkbox]").forEach((box) => (box.checked = ticked.has(box.value)));
    all(".scroll").forEach((box, place) => (box.scrollLeft = scrolled[place] ?? 0));
    all(controls).find((control) => nameOf(control) === focused)?.focus({ preventScroll: true });
    localizeTimes();
    document.dispatchEvent(new Event("refreshed"));
    scrollTo(scrollX, top);
  }

  async function refresh() {
    const response = await fetch(location.href);
    if (!response.ok) throw new Error(`status ${response.status}`);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    main.dataset.refresh = fresh.dataset.refresh;
    if (fresh.innerHTML !== shown && !inUse()) {
      shown = fresh.innerHTML;
      replaceWith(fresh);
    }
  }

  async function keepFresh() {
    for (let took = 0; ; ) {
      // A large study is asked for less often, so that watching it takes little from running it.
      await new Promise((wake) => setTimeout(wake, Math.max(main.dataset.refresh * 1000, took * 10)));
      if (inUse()) continue;
      const started = performance.now();
      offline.hidden = await refresh().then(() => true, () => false);
      took = Math.min(performance.now() - started, 6000);
    }
  }

  // A comparison takes two trials, so a third tick replaces one.
  main.addEventListener("change", ({ target }) => {
    const others = [...main.querySelectorAll("[type=checkbox]:checked")].filter((box) => box !== target);
    if (target.checked) others.slice(1).forEach((box) => (box.checked = false));
  });

  localizeTimes();
  if (main.dataset.refresh) keepFresh();
})();
