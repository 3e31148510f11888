// This file draws one case in full, with its conversation.

const dialog = document.getElementById("case");
// A report of an earlier release holds only the last request and the last reply.
const OLD_CALLS = { last: "The last call", earlier: "An earlier call" };
const ROLE_TITLES = { tool: "a tool's result", "(not kept)": "not kept" };

function messagePart(message) {
  const title = Object.hasOwn(ROLE_TITLES, message.role) ? ROLE_TITLES[message.role] : `sent as ${message.role}`;
  return part(title, message.parts.join("") || "(nothing)", "message");
}

function foldedMessages(messages) {
  const count = messages.length === 1 ? "1 message" : `${messages.length} messages`;
  const folded = element("details", "", element("summary", "", `${count} from above, sent again`));
  folded.addEventListener("toggle", () => folded.append(...messages.map(messagePart)), { once: true });
  return folded;
}

function requestParts(messages) {
  const runs = [];
  for (const message of messages) {
    if (message.isRepeat && runs.at(-1)?.[0].isRepeat) runs.at(-1).push(message);
    else runs.push([message]);
  }
  return runs.map((run) => (run[0].isRepeat ? foldedMessages(run) : messagePart(run[0])));
}

function callTitle(call, index, calls) {
  return OLD_CALLS[call.role] ?? `Call ${index + 1} of ${calls.length}${call.step && `: ${call.step}`}`;
}

function callInFull(call, index, calls) {
  const isHelper = call.role === "helper";
  const who = { helper: `the helper ${call.model}`, auxiliary: `${call.model}, not under test` }[call.role] ?? call.model;
  const isSilent = !call.error && !call.toolCalls.length;
  return element(
    "div",
    `call ${isHelper ? "helper" : ""} ${call.error && "error"}`,
    element("h4", "", callTitle(call, index, calls), " ", element("span", "faint", [who, call.facts].filter(Boolean).join(", "))),
    ...requestParts(call.messages),
    part(isHelper ? "the helper's reply" : "reply", call.reply || (isSilent && "(nothing)"), "reply"),
    part("tool calls", call.toolCalls.join("\n"), "asked"),
    part("the call failed", call.error, "failure"),
  );
}

function commandParts(row) {
  if (!row.target) return [];
  const command = part("run it again", `${row.target} ${row.flags}`, "command");
  const button = element("button", "copy", "Copy the command");
  button.setAttribute("aria-live", "polite");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(command.lastChild);
    try {
      await navigator.clipboard.writeText(command.lastChild.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP or in a frame may not use the clipboard.
      button.textContent = "Selected: press Ctrl+C or ⌘C";
    }
  });
  return [command, element("p", "rerun", button, " ", element("span", "", row.rerunCost))];
}

function rowInFull(item, row, index) {
  const repeat = item.rows.length > 1 ? `, repeat ${index + 1}` : "";
  const outcome = element("b", row.outcome, row.outcome.replace("_", " "));
  const toolCalls = valuesAt(row.toolCalls).map((line, place) => `${place + 1}. ${line}`);
  const calls = callsOf(row);
  const failed = calls.length > 1 ? calls.map((call, place) => call.error && callTitle(call, place, calls)) : [];
  const lacksMessages = calls.length && calls.every((call) => !call.messages.length);
  return element(
    "section",
    "",
    element("h3", "", `${item.arm}${repeat}: `, outcome),
    row.facts && element("p", "faint", row.facts),
    part("cause", row.error),
    part("failed calls", failed.filter(Boolean).join("\n"), "failed"),
    element("div", "parts", part("expected", row.expected, "expected"), ...answerParts(item, row)),
    part("expected tool calls", row.expectedCalls),
    part("tool calls, in order", toolCalls.join("\n"), "calls"),
    ...row.verdicts.map((verdict) => part("the judge", verdict, "judge")),
    part("scores", scoresText(row)),
    part("whole output", row.output),
    part("what to try", row.hint),
    ...commandParts(row),
    ...calls.map(callInFull),
    lacksMessages && element("p", "faint unkept", "This report did not keep the messages that were sent."),
  );
}

function linksTo(title, others) {
  const links = others.map((other) => link(addressWith({ on: other.arm }), `${other.arm}: ${other.status}`, "chip"));
  return links.length && element("p", "", title, ...links);
}

function caseInFull(view) {
  const all = itemsOfCase.get(view.get("case"));
  if (!all) return element("p", "", "This page has no such case. It did not run, or the link is to another run's page.");
  const item = view.get("on") ? itemOf(view.get("case"), view.get("on")) : all[0];
  if (!item) return linksTo(`In this run, ${view.get("on")} was not asked this case. These were: `, all);
  const shown = [...new Set([item, itemOf(item.id, view.get("versus"))])].filter(Boolean);
  return element(
    "div",
    "",
    element("p", "faint", [item.location, ...item.tags].filter(Boolean).join(" · ")),
    linksTo("Other models: ", all.filter((other) => !shown.includes(other))),
    part("input", item.input),
    ...shown.flatMap((side) => side.rows.map((row, index) => rowInFull(side, row, index))),
  );
}

function showCase(view) {
  if (!view.has("case")) {
    dialog.close();
    return;
  }
  document.getElementById("case-title").textContent = view.get("case");
  document.getElementById("case-body").replaceChildren(caseInFull(view));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}
