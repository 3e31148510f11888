// This file keeps the page and its address in step.

let listedAddress = null;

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
// An open case is one step of the history, which closing takes back. Otherwise Back would open each case again.
dialog.addEventListener("close", () => {
  if (!currentView().has("case") || dialog.open) return;
  if (history.state?.isOverList) history.back();
  else history.replaceState(null, "", addressOfList());
});
document.addEventListener("click", (event) => {
  const clicked = event.target.closest("a");
  if (!clicked || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (clicked.closest("#list, dialog")) {
    event.preventDefault();
    if (dialog.open) history.replaceState(history.state, "", clicked.href);
    else history.pushState({ isOverList: true }, "", clicked.href);
    show();
  } else if (!clicked.closest("#cases")) {
    setTimeout(goToCases);
  }
});
window.addEventListener("hashchange", show);
window.addEventListener("pageshow", show);

if (location.hash) goToCases();
show();
