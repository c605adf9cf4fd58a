// Keeps a page current: fetches it again, and patches what changed. The server filters, sorts and draws, so the
// address holds the whole view, and every page also works with no script.
"use strict";

const INTERVAL_MS = 1000 * document.body.dataset.intervalS;
const TIMEOUT_MS = 10000;
const lost = document.getElementById("lost");
const paused = document.getElementById("paused");
const main = document.getElementById("main");
let timer;
let newest = 0;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  // What the user typed or chose stays, and so does whatever they expanded. A focused list may be open.
  if (old.matches("input:not([type=hidden]), select:focus")) return;
  const chosen = old.matches("select") ? old.selectedOptions[0] : null;
  if (chosen && ![...fresh.options].some((one) => one.value === chosen.value)) fresh.append(chosen.cloneNode(true));
  const choice = chosen?.value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  patchChildren(old, fresh);
  if (chosen) old.value = choice;
}

// Old and new children are matched by `data-key`, or by position if they have none.
function patchChildren(old, fresh) {
  const keyOf = (node) => node.dataset?.key;
  const keyed = new Map([...old.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  const plain = [...old.childNodes].filter((node) => !keyOf(node)).reverse();
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = keyOf(node) ? keyed.get(keyOf(node)) : plain.pop();
    if (twin?.nodeName !== node.nodeName) return node;
    patch(twin, node);
    return twin;
  });
  const kept = new Set(wanted);
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  let place = old.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
  }
}

async function fetchPage() {
  const response = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main#main")) throw new Error(`status ${response.status}`);
  // A passing fault of the server must not replace the page, and the user's choices with it.
  if (response.status >= 500) {
    throw Object.assign(new Error(), { shown: page.querySelector("p.warning")?.textContent });
  }
  return page;
}

function isTextSelected() {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(main, true);
}

// `asked` is set if the user changed the view. Any other update waits while text is selected.
async function refresh(asked = false) {
  clearTimeout(timer);
  const mine = ++newest;
  const page = await fetchPage().catch((error) => error);
  if (mine !== newest) return;
  const failed = page instanceof Error;
  const waits = !failed && !asked && isTextSelected();
  if (!failed) document.title = page.title;
  if (!failed && !waits) {
    const focused = document.activeElement;
    patch(main, page.getElementById("main"));
    // A row that moves loses the focus.
    if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  }
  say(paused, waits ? `Paused at ${main.dataset.asOf}, while text is selected.` : "");
  showFailure(failed ? (page.shown ?? "The dashboard does not answer.") : null);
  if (!document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
}

function say(element, words) {
  if (element.textContent !== words) element.textContent = words;
}

// The time is the server's, as the browser may be in another zone.
function showFailure(words) {
  say(lost, words ? `✕ ${words} This page is as it was at ${main.dataset.asOf}.` : "");
  document.body.classList.toggle("lost", Boolean(words));
  if (words && !document.title.startsWith("Offline")) document.title = `Offline · ${document.title}`;
}

// Changes only the given parameters. The address has the others, even before the page has caught up with it.
function view(changes) {
  const query = new URLSearchParams(location.search);
  query.delete("page");
  for (const [name, value] of changes) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(null, "", `${location.pathname}?${query}`);
  refresh(true);
}

function filter(event) {
  const form = event.target.closest("form.filters");
  if (!form) return;
  event.preventDefault();
  view([...form.querySelectorAll("[name]:not([type=hidden])")].map((field) => [field.name, field.value]));
}

document.addEventListener("input", filter);
document.addEventListener("submit", filter);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // `data-view` names the parameters that the link changes.
  const query = new URL(link.href).searchParams;
  const changes = new Map(link.dataset.view.split(" ").map((name) => [name, query.get(name) ?? ""]));
  for (const field of document.querySelectorAll("form.filters [name]")) {
    if (changes.has(field.name)) field.value = changes.get(field.name);
  }
  view(changes);
});
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.body.classList.add("scripted");
timer = setTimeout(refresh, INTERVAL_MS);
