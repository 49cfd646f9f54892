// Keeps the page's live parts fresh, keeps what was typed, and reads the chart out. Every form works without this file.
"use strict";

const PATIENCE_MS = 10000;
const LATE_MS = 3000;

// The live parts

// The log's beginning is cut off as it grows, so it stands still for a reader who has scrolled up or selected in it.
function updateLog(log, fresh) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(log, true);
  const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
  const hasNews = log.textContent !== fresh.textContent;
  document.getElementById("log-held").hidden = !hasNews || (isAtEnd && !isSelected);
  if (!hasNews || !isAtEnd || isSelected) return;
  log.textContent = fresh.textContent;
  log.scrollTo(0, log.scrollHeight);
}

function isSameThing(node, fresh) {
  const identity = (each) => [each.nodeName, each.id, each.getAttribute?.("action")].join();
  return identity(node) === identity(fresh);
}

// Changes only what differs, so that the focus, a selection and a form's one-time key all stay.
function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.id === "log") return updateLog(node, fresh);
  if (node.matches("[name=once], .readout, #log-held")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "style" || node.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else node.removeAttribute(name);
  }
  const children = [...node.childNodes];
  const freshChildren = [...fresh.childNodes];
  for (const extra of children.slice(freshChildren.length)) extra.remove();
  freshChildren.forEach((child, n) => {
    if (!children[n]) node.append(child);
    else if (isSameThing(children[n], child)) update(children[n], child);
    else children[n].replaceWith(child);
  });
}

async function refresh() {
  const reply = await fetch(document.body.dataset.source, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.redirected || [403, 404].includes(reply.status)) return location.assign(document.body.dataset.source);
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  document.body.dataset.seconds = page.body.dataset.seconds;
  const hadLog = document.getElementById("log") !== null;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    // A button must not become another between the press and the release.
    if (fresh && !part.querySelector("button:active")) update(part, fresh);
  }
  if (!hadLog) document.getElementById("log")?.scrollTo(0, 1e9);
  for (const plot of document.querySelectorAll(".plot")) if (plot.step >= 0) readOut(plot, () => plot.step);
}

async function keepFresh() {
  let wasHidden = false;
  for (;;) {
    await new Promise((wake) => {
      document.onvisibilitychange = wake;
      setTimeout(wake, 1000 * document.body.dataset.seconds);
    });
    // What was not followed, or is being waited for, is grey until it is known again.
    const turnGrey = () => document.body.classList.add("stale");
    if (wasHidden) turnGrey();
    wasHidden = document.hidden;
    if (document.hidden) continue;
    const late = setTimeout(turnGrey, LATE_MS);
    const answered = await refresh().then(() => true, () => false);
    clearTimeout(late);
    document.getElementById("offline").hidden = answered;
    document.body.classList.toggle("stale", !answered);
  }
}

// What was typed. It belongs to one entry of the tab's history, so Back and reload find it and a new visit does not.

function typedFields(form) {
  const isTyped = (field) => field.name && !["hidden", "password", "file", "submit"].includes(field.type) && !field.readOnly;
  return [...form.elements].filter((field) => isTyped(field) || field.hasAttribute("data-keep"));
}

// A form whose fields have changed, or which the host has a newer version of, gets another key.
function storageKey(form) {
  const names = typedFields(form).map((field) => field.name);
  return JSON.stringify([history.state.entry, form.id, form.getAttribute("action"), form.dataset.version, names]);
}

function keepTyped(form) {
  if (form?.method !== "post") return;
  const values = typedFields(form).map((field) => (["checkbox", "radio"].includes(field.type) ? field.checked : field.value));
  sessionStorage.setItem(storageKey(form), JSON.stringify(values));
}

function restoreTyped(form) {
  const values = JSON.parse(sessionStorage.getItem(storageKey(form))) ?? [];
  const fields = typedFields(form);
  values.forEach((value, n) => {
    const property = typeof value === "boolean" ? "checked" : "value";
    if (fields[n][property] !== value) fields[n].closest("details")?.setAttribute("open", "");
    fields[n][property] = value;
  });
}

function followForms() {
  const { method, source } = document.body.dataset;
  // A refused form becomes a plain visit, so that reloading it sends nothing.
  const address = method === "POST" && source ? source : location.href;
  if (method === "POST" && !source) return;
  history.replaceState({ entry: history.state?.entry ?? Math.random() }, "", address);
  for (const form of document.forms) (method === "POST" ? keepTyped : restoreTyped)(form);
  const { entry } = history.state;
  window.addEventListener("hashchange", () => history.state || history.replaceState({ entry }, ""));
  document.addEventListener("input", (event) => keepTyped(event.target.form));
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) return event.preventDefault();
  if (event.target.getAttribute("action") === "/sign-out") sessionStorage.clear();
});

// The chart

function readOut(plot, choose) {
  const steps = JSON.parse(plot.dataset.readout);
  const index = (plot.step = Math.min(choose(steps), steps.length - 1));
  const box = plot.nextElementSibling;
  const text = index < 0 ? "" : steps[index][2];
  if (box.textContent !== text) box.textContent = text;
  if (index < 0) return;
  const middle = (steps[index][0] + steps[index][1]) / 2;
  plot.parentElement.style.setProperty("--at", middle / 100);
  box.classList.toggle("left", middle > 50);
}

function onPlot(type, choose) {
  document.addEventListener(type, (event) => {
    const plot = event.target.closest?.(".plot");
    if (plot) readOut(plot, (steps) => choose(event, plot, steps));
  });
}

function stepUnderPointer(event, plot, steps) {
  const { left, width } = plot.getBoundingClientRect();
  const at = (100 * (event.clientX - left)) / width;
  return steps.findIndex(([from, to]) => from <= at && at <= to);
}

onPlot("pointermove", stepUnderPointer);
onPlot("pointerdown", stepUnderPointer);
onPlot("keydown", (event, plot, steps) => {
  const now = plot.step >= 0 ? plot.step : steps.length;
  const next = { ArrowLeft: Math.max(now - 1, 0), ArrowRight: now + 1 }[event.key];
  return next ?? -1;
});
// A finger leaves as soon as it has tapped, so its readout stays until the chart loses the focus.
onPlot("pointerout", (event, plot) => (event.pointerType === "mouse" ? -1 : plot.step ?? -1));
onPlot("focusout", () => -1);

document.getElementById("secret")?.focus();
document.getElementById("secret")?.select();
document.getElementById("log")?.scrollTo(0, 1e9);
if (document.body.dataset.source) keepFresh();
followForms();
