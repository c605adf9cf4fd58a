// Keeps a page current: fetches it again, and patches what changed. The server filters, sorts and draws, so the
// address holds the whole view, and every page also works with no script.
"use strict";

const INTERVAL_MS = 1000 * document.body.dataset.intervalS;
const TIMEOUT_MS = 10000;
const lost = document.getElementById("lost");
let updatedAt = new Date();
let timer;
let newest = 0;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  // Leave the focused input or select alone, and keep open whatever the user has expanded.
  if (old === document.activeElement && old.matches("input, select")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  patchChildren(old, fresh);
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
  return page;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++newest;
  const page = await fetchPage().catch(() => null);
  if (mine !== newest) return;
  if (page) {
    const focused = document.activeElement;
    patch(document.getElementById("main"), page.getElementById("main"));
    // A row that moves loses the focus.
    if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
    document.title = page.title;
    updatedAt = new Date();
  }
  showContact(Boolean(page));
  if (!document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
}

function showContact(inContact) {
  const since = updatedAt.toLocaleString();
  const words = inContact ? "" : `✕ The dashboard does not answer. This page is as it was at ${since}.`;
  if (lost.textContent !== words) lost.textContent = words;
  document.body.classList.toggle("lost", !inContact);
  if (!inContact && !document.title.startsWith("Offline")) document.title = `Offline · ${document.title}`;
}

function view(address) {
  history.replaceState(null, "", address);
  refresh();
}

function filter(event) {
  const form = event.target.closest("form.filters");
  if (!form) return;
  event.preventDefault();
  const query = new URLSearchParams(location.search);
  query.delete("page");
  for (const field of form.querySelectorAll("[name]:not([type=hidden])")) {
    if (field.value) query.set(field.name, field.value);
    else query.delete(field.name);
  }
  view(`${location.pathname}?${query}`);
}

document.addEventListener("input", filter);
document.addEventListener("submit", filter);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const query = new URL(link.href).searchParams;
  for (const field of document.querySelectorAll("form.filters [name]")) field.value = query.get(field.name) ?? "";
  view(link.href);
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
