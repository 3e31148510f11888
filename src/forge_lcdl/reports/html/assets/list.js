// This file draws the list of cases. Text only ever enters the page as text nodes.

const PAGE_SIZE = 100;
// The filters that a figure's link sets, and that have no control of their own.
const CHIPS = { label: "label", given: "given", field: "missed the field", slice: "slice", score: "lowest score first" };

const filters = document.getElementById("filters");
const list = document.getElementById("list");
const moreButton = document.getElementById("more");
const hasSeveralModels = !filters.elements.model.hidden;

let matching = [];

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

// The marks count whole characters, as Python does, and not the halves that JavaScript's own indexes count.
function markedPart(title, text, className, tag, marks) {
  const made = part(title, text, className);
  const characters = Array.from(text);
  const edges = [0, ...marks.flat(), characters.length];
  const pieces = edges.slice(1).map((end, place) => characters.slice(edges[place], end).join(""));
  made?.lastChild.replaceChildren(...pieces.map((piece, place) => (place % 2 ? element(tag, "", piece) : piece)));
  return made;
}

function answerParts(item, row) {
  if (item.before && row === item.leadRow) {
    return [
      markedPart("before", item.before, "before", "del", item.marks[0]),
      markedPart("now", item.now, "got", "ins", item.marks[1]),
    ];
  }
  return [part("before", item.before, "before"), part(item.before ? "now" : "got", row.got, "got")];
}

function comparedParts(item, row, view) {
  const isVersus = item.arm === view.get("versus");
  const arms = isVersus ? [view.get("model") || "other models", item.arm] : [item.arm, view.get("versus")];
  return arms.map((arm) => {
    const side = itemOf(item.id, arm);
    if (!side) return part(arm, "(not asked)", "got");
    const its = side === item ? row : side.worstRow;
    const answer = [its.got, ...valuesAt(its.toolCalls)].filter(Boolean).join("\n");
    return part(`${arm}: ${side.status}`, answer || its.error || "(nothing)", "got");
  });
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
    ...(view.get("versus") ? comparedParts(item, row, view) : answerParts(item, row)),
    part("scores", scoresText(row)),
    part("cause", causeIsPlain && !row.toolCalls.length ? "" : row.error),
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
