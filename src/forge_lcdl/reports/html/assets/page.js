"use strict";

// The address after # is the one home of what is shown, so that reloading, sharing and Back all give the same view.
// Text only ever enters the page through textContent.

const PAGE_SIZE = 100;
// The filters that a figure's link sets, and that have no control of their own.
const CHIPS = { label: "label", given: "given", field: "missed the field", slice: "slice", score: "lowest score first" };

const data = JSON.parse(document.getElementById("data").textContent);
const filters = document.getElementById("filters");
const list = document.getElementById("list");
const moreButton = document.getElementById("more");
const dialog = document.getElementById("case");

// An item is one case on one model, with a row for each repeat.
const items = data.items.map(unpackItem);
const itemsOfCase = new Map();
for (const item of items) {
  if (!itemsOfCase.has(item.id)) itemsOfCase.set(item.id, []);
  itemsOfCase.get(item.id).push(item);
}
const hasSeveralModels = !filters.elements.model.hidden;

let matching = [];
let listedAddress = null;

function unpack(fields, places) {
  return Object.fromEntries(fields.map((field, index) => [field, data.values[places[index]]]));
}

function unpackItem(places) {
  const item = unpack(data.itemFields, places);
  item.rows = places.at(-1).map((row) => unpack(data.rowFields, row));
  item.worstRow = item.rows.find((row) => row.outcome !== "passed") ?? item.rows[0];
  item.leadRow = item.rows[item.lead];
  return item;
}

function itemOf(caseId, model) {
  return itemsOfCase.get(caseId)?.find((item) => item.arm === model);
}

// The address

function currentView() {
  return new URLSearchParams(location.hash.slice(1));
}

function addressWith(changes) {
  const view = currentView();
  for (const [name, value] of Object.entries(changes)) {
    if (value) view.set(name, value);
    else view.delete(name);
  }
  // An empty address would scroll to the top.
  return `#${view.toString() || "outcome="}`;
}

function addressOfList() {
  return addressWith({ case: "", on: "" });
}

// Filtering

function rowMatches(row, view) {
  const outcome = view.get("outcome");
  if (outcome === "failed" ? row.outcome === "passed" : outcome && outcome !== row.outcome) return false;
  if (view.has("label") && row.pair?.[0] !== view.get("label")) return false;
  if (view.has("given") && row.pair?.[1] !== view.get("given")) return false;
  return !view.has("field") || row.missed.includes(view.get("field"));
}

function holdsWords(item, words) {
  if (!words.length) return true;
  item.searched ??= [item.id, item.location, item.input, ...item.rows.flatMap(searchedTexts)].join("\n").toLowerCase();
  return words.every((word) => item.searched.includes(word));
}

function searchedTexts(row) {
  return [row.expected, row.got, row.reply, row.error, ...row.calls, ...row.verdicts];
}

function differs(item, other) {
  return Boolean(other) && (item.share !== other.share || item.worstRow.pair?.[1] !== other.worstRow.pair?.[1]);
}

function itemMatches(item, view, words) {
  if (view.get("model") && item.arm !== view.get("model")) return false;
  if (view.get("change") && item.change !== view.get("change")) return false;
  if (view.has("slice") && !item.tags.includes(view.get("slice"))) return false;
  if (view.get("versus") && !differs(item, itemOf(item.id, view.get("versus")))) return false;
  return item.rows.some((row) => rowMatches(row, view)) && holdsWords(item, words);
}

function matchingItems(view) {
  const words = (view.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const found = items.filter((item) => itemMatches(item, view, words));
  if (view.has("score")) {
    const lowest = (item) => Math.min(...item.rows.map((row) => row.scores[view.get("score")] ?? 0));
    found.sort((first, second) => lowest(first) - lowest(second));
  }
  return found;
}

// Drawing

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function link(address, text, className = "") {
  const made = element("a", className, text);
  made.href = address;
  return made;
}

function part(title, text, className = "") {
  return text ? element("div", `part ${className}`, element("span", "", title), element("div", "text", text)) : null;
}

function scoresText(row) {
  return Object.entries(row.scores)
    .map(([name, value]) => `${name}: ${value}`)
    .join("\n");
}

function answerParts(item, row, other) {
  if (other) {
    const answers = [[item, row], [other, other.worstRow]];
    return answers.map(([side, its]) => part(`${side.arm}: ${side.status}`, its.got || its.error || "(nothing)", "got"));
  }
  return [part("before", item.before, "before"), part(item.before ? "now" : "got", row.got, "got")];
}

function listItem(item, view) {
  const matchingRows = item.rows.filter((row) => rowMatches(row, view));
  const row = matchingRows.includes(item.leadRow) ? item.leadRow : matchingRows[0];
  const head = element(
    "div",
    "head",
    link(addressWith({ case: item.id, on: item.arm }), item.id),
    element("b", item.worstRow.outcome, item.status),
    item.change && element("b", item.change, `${item.change} since the baseline`),
    hasSeveralModels && element("span", "faint", item.arm),
  );
  const causeIsPlain = row.outcome === "wrong_answer" && row.expected && row.got && !row.verdicts.length;
  const parts = element(
    "div",
    "parts",
    part("input", item.input),
    part("expected", row.expected, "expected"),
    ...answerParts(item, row, itemOf(item.id, view.get("versus"))),
    part("scores", scoresText(row)),
    part("cause", causeIsPlain && !row.calls.length ? "" : row.error),
  );
  return element("li", item.worstRow.outcome, head, parts);
}

function showMore() {
  const view = currentView();
  const next = matching.slice(list.children.length, list.children.length + PAGE_SIZE);
  list.append(...next.map((item) => listItem(item, view)));
  moreButton.hidden = list.children.length === matching.length;
}

function showList(view) {
  const names = Object.keys(CHIPS).filter((name) => view.has(name));
  for (const control of filters.elements) {
    const value = view.get(control.name) ?? "";
    if (control.value !== value) control.value = value;
    // An address from another run's page may ask for what this control does not offer.
    if (control.value !== value) names.push(control.name);
  }
  const chips = names.map((name) =>
    link(addressWith({ [name]: "" }), `${CHIPS[name] ?? name}: ${view.get(name)} ✕`, "chip"),
  );
  document.getElementById("chips").replaceChildren(...chips);
  matching = matchingItems(view);
  const count = `${matching.length.toLocaleString("en")} of ${items.length.toLocaleString("en")}`;
  document.getElementById("count").textContent = count;
  list.replaceChildren();
  showMore();
}

function messageParts(row) {
  return row.messages.map((place) => {
    const [role, pieces] = data.values[place];
    return part(`sent as ${role}`, pieces.map((piece) => data.values[piece]).join("") || "(nothing)", "message");
  });
}

function rowInFull(item, row, index) {
  const repeat = item.rows.length > 1 ? `, repeat ${index + 1}` : "";
  const outcome = element("b", row.outcome, row.outcome.replace("_", " "));
  const calls = row.calls.map((call, place) => `${place + 1}. ${call}`).join("\n");
  return element(
    "section",
    "",
    element("h3", "", `${item.arm}${repeat}: `, outcome),
    row.facts && element("p", "faint", row.facts),
    part("cause", row.error),
    element("div", "parts", part("expected", row.expected, "expected"), ...answerParts(item, row)),
    part("expected tool calls", row.expectedCalls),
    part("tool calls, in order", calls, "calls"),
    ...row.verdicts.map((verdict) => part("the judge", verdict, "judge")),
    part("scores", scoresText(row)),
    part("what to try", row.hint),
    part("run it again, on the latest recorded reply if there is one", row.target && `${row.target} ${row.flags}`, "command"),
    part("whole output", row.output),
    part("reply", row.reply, "reply"),
    ...messageParts(row),
  );
}

function showCase(view) {
  const item = itemOf(view.get("case"), view.get("on"));
  if (!item) {
    dialog.close();
    return;
  }
  const shown = [item, itemOf(item.id, view.get("versus"))].filter(Boolean);
  const others = itemsOfCase.get(item.id).filter((other) => !shown.includes(other));
  const otherLinks = others.map((other) => link(addressWith({ on: other.arm }), `${other.arm}: ${other.status}`, "chip"));
  const body = element(
    "div",
    "",
    element("p", "faint", [item.location, ...item.tags].filter(Boolean).join(" · ")),
    others.length && element("p", "", "Other models: ", ...otherLinks),
    part("input", item.input),
    ...shown.flatMap((side) => side.rows.map((row, index) => rowInFull(side, row, index))),
  );
  document.getElementById("case-title").textContent = item.id;
  document.getElementById("case-body").replaceChildren(body);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function show() {
  const view = currentView();
  // Opening or closing a case leaves the list, and the reader's place in it, alone.
  if (addressOfList() !== listedAddress) {
    listedAddress = addressOfList();
    showList(view);
  }
  showCase(view);
}

function goToCases() {
  const heading = document.querySelector("#cases h2");
  heading.scrollIntoView();
  heading.focus();
}

// Listening

filters.addEventListener("submit", (event) => event.preventDefault());
filters.elements.search.addEventListener("input", (event) => {
  // Typing is one step of the history, and not one for each letter.
  const change = currentView().has("search") ? "replaceState" : "pushState";
  history[change](null, "", addressWith({ search: event.target.value }));
  show();
});
filters.addEventListener("change", (event) => {
  if (event.target.name !== "search") location.hash = addressWith({ [event.target.name]: event.target.value });
});
moreButton.addEventListener("click", showMore);
dialog.addEventListener("close", () => {
  if (currentView().has("case") && !dialog.open) location.hash = addressOfList();
});
document.addEventListener("click", (event) => {
  const clicked = event.target.closest("a");
  if (clicked && !clicked.closest("#cases, dialog")) setTimeout(goToCases);
});
window.addEventListener("hashchange", show);
window.addEventListener("pageshow", show);

if (location.hash) goToCases();
show();
