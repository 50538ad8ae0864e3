// Keeps the open page current, and adds keys. The server writes all the markup.

const PERIOD = 2000;
// An answer that takes longer is warned of, and given up on at TIMEOUT.
const PATIENCE = 3000;
const TIMEOUT = 15000;
// The page counts as live for this long after an update.
const FRESH = 4000;

const byId = (id) => document.getElementById(id);
const [main, button, stale] = ["main", "live", "stale"].map(byId);
const tabs = [...document.querySelectorAll("header nav a")];

// Changes only what differs, so that focus, scrolling and half-typed searches stay.
function patch(old, fresh) {
  if (old.nodeName === "FORM" || old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  // Children with an id keep their element wherever they move. The others are matched in order.
  const key = (node) => node.id || node.nodeName;
  const spare = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(key(child))?.shift(), child]);
  for (const gone of [...spare.values()].flat()) gone.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

// Unlike `fetch`, this parses the page without a string passing through script, which the page's policy forbids.
function load() {
  return new Promise((resolve) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: TIMEOUT });
    request.onloadend = () => resolve(request);
    request.open("GET", location.origin + location.pathname + location.search);
    request.send();
  });
}

let timer;
let paused = false;
let asking = false;
let shownAt = Date.now();
// Why the last request failed. Only a good answer clears it.
let trouble = byId("outage") && byId("fault").textContent;
let refused = false;

const resting = () => paused || !getSelection().isCollapsed;

// The state follows from the facts alone, so that no order of events can leave it wrong.
function show() {
  const age = Date.now() - shownAt;
  const state = trouble ? "offline" : resting() ? "paused" : age < FRESH ? "live" : "old";
  const label = { offline: "Offline", paused: "Paused", live: "Live", old: `${Math.round(age / 1000)} s old` }[state];
  const asOf = `This is how things stood at ${byId("time").textContent}.`;
  const warning = trouble && !byId("outage") ? `Not updating: ${trouble}. ${asOf}` : "";
  document.body.dataset.state = state;
  if (button.textContent !== label) button.textContent = label;
  if (stale.textContent !== warning) stale.textContent = warning;
}

function markTab() {
  for (const tab of tabs) tab.ariaCurrent = tab.getAttribute("href") === document.body.dataset.tab ? "page" : null;
}

function update(page) {
  const focused = document.activeElement;
  patch(main, page.getElementById("main"));
  patch(byId("time"), page.getElementById("time"));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  [document.title, document.body.dataset.tab] = [page.title, page.body.dataset.tab];
  markTab();
  shownAt = Date.now();
}

// It asks under a selection too, to learn whether the server is still there.
async function refresh() {
  if (asking || paused || document.hidden) return;
  const began = performance.now();
  const overdue = setTimeout(() => ((trouble ||= "the server does not answer"), show()), PATIENCE);
  asking = true;
  const { status, response } = await load();
  asking = false;
  clearTimeout(overdue);

  const isPage = Boolean(response?.getElementById("main"));
  refused = status === 401 || status === 403;
  if (refused) trouble = "the server no longer accepts your token";
  else if (isPage && status < 500) trouble = null;
  else trouble = response?.getElementById("fault")?.textContent ?? "the server does not answer";
  // An outage replaces only another, as the last good page says more.
  if (isPage && !resting() && (!trouble || byId("outage"))) update(response);
  else if (trouble && !resting() && byId("outage")) byId("fault").textContent = trouble;
  show();
  // A page that is slow to make is asked for less often. A refused token would have the browser prompt each time.
  if (!refused) refreshIn(trouble ? PERIOD : Math.min(TIMEOUT, Math.max(PERIOD, (performance.now() - began) * 10)));
}

function refreshIn(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

// The link in the map that lies nearest in the direction of an arrow key.
function neighbour(from, key) {
  const links = [...from.closest("[data-arrows]").querySelectorAll("a")];
  if (key === "ArrowLeft" || key === "ArrowRight") return links[links.indexOf(from) + (key === "ArrowLeft" ? -1 : 1)];
  const here = from.getBoundingClientRect();
  const offsets = links.map((link) => {
    const { x, y } = link.getBoundingClientRect();
    return { link, across: Math.abs(x - here.x), along: (y - here.y) * (key === "ArrowUp" ? -1 : 1) };
  });
  return offsets.filter(({ along }) => along > 1).sort((a, b) => a.along - b.along || a.across - b.across)[0]?.link;
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select")) return;
  const search = document.querySelector("input[type=search]");
  if (key === "/" && search) search.select(), search.focus();
  else if (/^[1-9]$/.test(key) && tabs[key - 1]) tabs[key - 1].click();
  else if (key.startsWith("Arrow") && target.closest("[data-arrows]")) neighbour(target, key)?.focus();
  else return;
  event.preventDefault();
});

// In trouble, the button tries again.
button.addEventListener("click", () => {
  paused = !paused && !trouble;
  show();
  refreshIn(0);
});
document.addEventListener("visibilitychange", () => {
  show();
  if (!refused) refreshIn(0);
});
document.addEventListener("selectionchange", show);

markTab();
button.hidden = false;
show();
setInterval(show, 500);
refreshIn(PERIOD);
