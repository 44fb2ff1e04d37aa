// What the console adds to pages that work without it: theme, keys, live search, refresh, chart readings and the live tail.
// It builds no markup. Whatever it inserts was drawn, and escaped, by the server's templates.
"use strict";

const refreshMillis = 10_000;
const typingMillis = 200;
const maxTailRows = 200;

/** @param {string} name @returns {string | null} */
function recall(name) {
  try {
    return localStorage.getItem(`klamm.${name}`);
  } catch {
    return null; // The browser refuses storage.
  }
}

/** @param {string} name @param {string} value */
function remember(name, value) {
  try {
    localStorage.setItem(`klamm.${name}`, value);
  } catch {
    // The choice then lasts for this page.
  }
}

/** @param {string} selector @param {ParentNode} root @returns {HTMLElement[]} */
function all(selector, root = document) {
  return [...root.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);
}

/** @param {string} html */
function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

/**
 * Shows a button that is on or off, and returns a function that sets it without a click.
 * @param {HTMLElement} button @param {boolean} on @param {(on: boolean) => void} clicked
 */
function toggle(button, on, clicked) {
  /** @param {boolean} state */
  const set = (state) => button.setAttribute("aria-pressed", String((on = state)));
  set(on);
  button.hidden = false;
  button.addEventListener("click", () => {
    set(!on);
    clicked(on);
  });
  return set;
}

function setUpTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  toggle(all("#theme")[0], dark, (on) => remember("theme", (root.dataset.theme = on ? "dark" : "light")));
}

let loading = new AbortController();

/**
 * Replaces parts of the page with their likes from url. It ends a load that is under way.
 * @param {string} url @param {() => HTMLElement[]} parts
 */
async function reload(url, parts) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  let failed;
  try {
    const response = await fetch(url, { signal });
    const page = parse(await response.text());
    failed = !response.ok;
    for (const part of failed ? [] : parts()) {
      part.replaceChildren(...(page.getElementById(part.id)?.childNodes ?? []));
    }
  } catch {
    failed = !signal.aborted;
  }
  all("#stale")[0].hidden = !failed;
}

/** A part that is in use keeps still. @param {HTMLElement} part */
function isIdle(part) {
  const selection = getSelection();
  const selected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return !selected && !part.contains(document.activeElement);
}

function setUpRefresh() {
  let on = recall("refresh") !== "off";
  toggle(all("#refresh")[0], on, (state) => {
    on = state;
    remember("refresh", on ? "on" : "off");
  });
  const tick = async () => {
    if (on && !document.hidden && all("[data-refresh]").length > 0) {
      await reload(location.href, () => all("[data-refresh]").filter(isIdle));
    }
    setTimeout(tick, refreshMillis);
  };
  setTimeout(tick, refreshMillis);
}

function setUpSearch() {
  const input = all("[role=search] [name=q]")[0];
  if (!(input instanceof HTMLInputElement)) return;
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      const url = new URL(location.href);
      url.searchParams.set("q", input.value);
      url.searchParams.delete("page");
      url.searchParams.delete("done");
      history.replaceState(null, "", url);
      void reload(url.href, () => all("#list"));
    }, typingMillis);
  });
}

// A field with data-when="from time" shows while its form's field "from" is "time".
function setUpDependentFields() {
  for (const field of all("[data-when]")) {
    const [name, value] = (field.dataset.when ?? "").split(" ");
    const choice = field.closest("form")?.elements.namedItem(name);
    const input = field.querySelector("input");
    if (!(choice instanceof HTMLSelectElement) || input === null) continue;
    const update = () => {
      field.hidden = choice.value !== value;
      input.disabled = field.hidden;
      input.required = true;
    };
    choice.addEventListener("change", update);
    update();
  }
}

/**
 * Shows one of a chart's readings, or none.
 * @param {HTMLElement} plot @param {(current: number, last: number) => number | null} choose
 */
function read(plot, choose) {
  /** @type {string[]} */
  const readings = JSON.parse(plot.dataset.readings ?? "[]");
  const last = readings.length - 1;
  const chosen = choose(Number(plot.dataset.at ?? last + 1), last);
  const at = Math.min(Math.max(Math.round(chosen ?? last), 0), last);
  plot.dataset.at = String(at);
  all("output", plot)[0].textContent = chosen === null ? "" : readings[at];
  plot.querySelector(".cursor")?.setAttribute("d", chosen === null ? "" : `M${(1000 * at) / last},0V100`);
}

function setUpCharts() {
  /** @param {Event} event */
  const plotOf = (event) => (event.target instanceof HTMLElement && event.target.matches(".plot") ? event.target : null);
  document.addEventListener("pointermove", (event) => {
    const plot = plotOf(event);
    if (plot) read(plot, (_, last) => (last * event.offsetX) / plot.clientWidth);
  });
  document.addEventListener("keydown", (event) => {
    const plot = plotOf(event);
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (plot && step) read(plot, (current) => current + step);
  });
  for (const leaving of ["pointerout", "focusout"]) {
    document.addEventListener(leaving, (event) => {
      const plot = plotOf(event);
      if (plot) read(plot, () => null);
    });
  }
}

/** @typedef {{html: string, skipped: boolean, warnings: string[] | null, error: string}} TailEvent */

function setUpTail() {
  const [button] = all("#tail");
  if (!button) return;
  const [rows, status, foot] = ["#messages", "#tail-status", "#messages-foot"].map((id) => all(id)[0]);
  /** @type {EventSource | undefined} */
  let source;
  /** @param {string} text */
  const stop = (text) => {
    source?.close();
    press(false);
    status.textContent = text;
  };
  const start = () => {
    let first = true;
    status.textContent = "Connecting…";
    status.hidden = false;
    source = new EventSource(button.dataset.url ?? "");
    source.onerror = () => stop("The tail has ended. Press Live tail to start it again.");
    source.onmessage = (message) => {
      /** @type {TailEvent} */
      const event = JSON.parse(message.data);
      if (event.error) return stop(`The tail has ended: ${event.error}`);
      if (first) rows.replaceChildren();
      first = false;
      foot.hidden = true;
      rows.prepend(...parse(event.html).body.children);
      all(".message", rows).slice(maxTailRows).filter((row) => !row.matches("[open]")).forEach((row) => row.remove());
      const pace = event.skipped ? "Records come faster than they are shown, so some are skipped." : "New records appear at the top.";
      const text = ["Live.", pace, ...(event.warnings ?? [])].join(" ");
      if (status.textContent !== text) status.textContent = text;
    };
  };
  const press = toggle(button, false, (on) => (on ? start() : stop("The tail is stopped.")));
}

/** Moves the focus to the next or previous row. @param {number} step */
function moveRow(step) {
  const rows = all("tbody tr, .message").filter((row) => row.querySelector("a, summary"));
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  const row = rows[Math.min(Math.max(at + step, 0), rows.length - 1)];
  if (row) all("a, summary", row)[0].focus();
}

function setUpKeys() {
  const showHelp = () => document.querySelector("dialog")?.showModal();
  const [help] = all("#help");
  help.hidden = false;
  help.addEventListener("click", showHelp);
  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    "?": showHelp,
    "/": () => all("input[type=search]")[0]?.focus(),
    j: () => moveRow(1),
    k: () => moveRow(-1),
    "[": () => all("a[rel=prev]")[0]?.click(),
    "]": () => all("a[rel=next]")[0]?.click(),
  };
  let going = false;
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || !(event.target instanceof HTMLElement)) return;
    if (event.target.matches("input, select, textarea")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const section = going ? all("[data-go]").find((link) => link.dataset.go === event.key) : undefined;
    const act = section ? () => section.click() : keys[event.key];
    going = !going && event.key === "g";
    if (act) {
      event.preventDefault();
      act();
    }
  });
}

// This runs before the body is drawn, so a page never flashes in the other theme.
const theme = recall("theme");
if (theme) document.documentElement.dataset.theme = theme;

document.addEventListener("DOMContentLoaded", () => {
  for (const setUp of [setUpTheme, setUpRefresh, setUpSearch, setUpDependentFields, setUpCharts, setUpTail, setUpKeys]) setUp();
});
