// This file finds the items that a view asks for.

function rowMatches(row, view) {
  const outcome = view.get("outcome");
  if (outcome === "failed" ? row.outcome === "passed" : outcome && outcome !== row.outcome) return false;
  if (view.has("label") && row.pair?.[0] !== view.get("label")) return false;
  if (view.has("given") && row.pair?.[1] !== view.get("given")) return false;
  return !view.has("field") || row.missed.includes(view.get("field"));
}

// Searching

// This holds, for each model, the parts of its prompt that all of its cases were sent.
const promptOf = new Map();

function newMessages(item) {
  return item.rows.flatMap(callsOf).flatMap((call) => call.messages.filter((message) => !message.isRepeat));
}

function sharedPrompt(arm) {
  if (!promptOf.has(arm)) {
    const asked = items.filter((item) => item.arm === arm).map(newMessages).filter((messages) => messages.length);
    const prompts = asked.map((messages) => messages.filter(isPrompt).flatMap((message) => message.parts));
    const shared = prompts.length > 1 ? prompts[0].filter((part) => prompts.every((its) => its.includes(part))) : [];
    promptOf.set(arm, { parts: new Set(shared), text: shared.join("\n").toLowerCase() });
  }
  return promptOf.get(arm);
}

function isPrompt(message) {
  return message.role === "system" || message.role === "user";
}

function ownText(item) {
  if (item.ownText === undefined) {
    const shared = sharedPrompt(item.arm).parts;
    const messages = newMessages(item);
    const own = (message) => message.parts.map((part) => (isPrompt(message) && shared.has(part) ? "\n" : part)).join("");
    item.hasPrompt = messages.length > 0;
    item.ownText = [item.id, item.input, ...item.rows.flatMap(answerTexts), ...messages.map(own)].join("\n").toLowerCase();
  }
  return item.ownText;
}

function answerTexts(row) {
  const replies = callsOf(row).flatMap((call) => [call.reply, call.error, ...call.toolCalls]);
  return [row.expected, row.got, row.output, row.error, ...valuesAt(row.toolCalls), ...row.verdicts, ...replies];
}

// What all cases share would match them all. So a file's name counts only with its line, and the shared prompt
// counts only for a word that is nowhere else.
function testOfWord(word) {
  const isOwn = (item) => ownText(item).includes(word) || (word.includes(":") && item.location.toLowerCase().endsWith(word));
  return items.some(isOwn) ? isOwn : (item) => item.hasPrompt && sharedPrompt(item.arm).text.includes(word);
}

// Comparing

// Two right answers may well be worded differently, so of those only the label counts.
function answersOf(item) {
  const answer = (row) => [row.outcome, row.pair?.[1], row.outcome !== "passed" && [row.got, row.toolCalls]];
  return [...new Set(item.rows.map((row) => JSON.stringify(answer(row))))].sort().join();
}

function differs(item, model, versus) {
  if (item.arm === versus) {
    // A case that only this side was asked has no item on the other side to stand for it.
    return model ? !itemOf(item.id, model) : itemsOfCase.get(item.id).length === 1;
  }
  if (model && item.arm !== model) return false;
  const other = itemOf(item.id, versus);
  return !other || item.share !== other.share || answersOf(item) !== answersOf(other);
}

function itemMatches(item, view) {
  const model = view.get("model");
  if (view.get("versus") ? !differs(item, model, view.get("versus")) : model && item.arm !== model) return false;
  if (view.get("change") && item.change !== view.get("change")) return false;
  if (view.has("slice") && !item.tags.includes(view.get("slice"))) return false;
  return item.rows.some((row) => rowMatches(row, view));
}

function matchingItems(view) {
  const words = (view.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const tests = words.map(testOfWord);
  const found = items.filter((item) => itemMatches(item, view) && tests.every((test) => test(item)));
  if (view.has("score")) {
    const lowest = (item) => Math.min(...item.rows.map((row) => row.scores[view.get("score")] ?? 0));
    found.sort((first, second) => lowest(first) - lowest(second));
  }
  return found;
}
