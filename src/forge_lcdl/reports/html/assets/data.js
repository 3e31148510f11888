"use strict";

// This file unpacks the cases, and reads and writes the address.
// The address after # is the one home of what is shown, so that reloading, sharing and Back all give the same view.

const data = JSON.parse(document.getElementById("data").textContent);

// An item is one case on one model, with a row for each repeat.
const items = data.items.map(unpackItem);
const itemsOfCase = new Map();
for (const item of items) {
  if (!itemsOfCase.has(item.id)) itemsOfCase.set(item.id, []);
  itemsOfCase.get(item.id).push(item);
}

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

function valuesAt(places) {
  return places.map((place) => data.values[place]);
}

// A conversation is unpacked only when it is opened or searched, so that a large page opens at once.
function callsOf(row) {
  return row.calls.map((places) => {
    const call = unpack(data.callFields, places);
    return { ...call, messages: call.messages.map(unpackMessage), toolCalls: valuesAt(call.toolCalls) };
  });
}

function unpackMessage(place) {
  const [role, parts] = data.values[place < 0 ? ~place : place];
  return { role, parts: valuesAt(parts), isRepeat: place < 0 };
}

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
