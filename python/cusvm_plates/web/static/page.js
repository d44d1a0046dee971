// The entry point. It initialises the page, and maps the events outside the cards to state updates.
import { setFilter, validatePlates } from "./corrections.js";
import { getElement } from "./dom.js";
import { downloadLabelledSet, downloadResults } from "./downloads.js";
import { hasUnsavedEdits } from "./labels.js";
import { addFiles, addSample, readQueuedImages } from "./reading.js";
import { getActiveImages, state, subscribe, updateState } from "./state.js";
import { startPersistence } from "./storage.js";
import { getPreferredLanguage, switchLanguage } from "./i18n.js";
import { renderPage } from "./view.js";

const cancelTokenPrompt = () => updateState(state, { authStatus: "cancelled" });

const CLICK_HANDLERS = {
  language: switchLanguage,
  "choose-files": () => getElement("files").click(),
  sample: addSample,
  clear: () => getElement("clear-dialog").showModal(),
  "confirm-clear": () => updateState(state, { images: [], filter: "all", downloadWarnings: [] }),
  all: () => setFilter("all"),
  doubtful: () => setFilter("doubtful"),
  "download-csv": downloadResults,
  "download-set": downloadLabelledSet,
  dismiss: () => updateState(state, { downloadWarnings: [] }),
  "enter-token": () => updateState(state, { authStatus: "prompting" }),
  cancel: cancelTokenPrompt,
};
for (const [id, handler] of Object.entries(CLICK_HANDLERS)) getElement(id).onclick = handler;

getElement("token").oncancel = cancelTokenPrompt;
getElement("token").onsubmit = (event) => {
  event.preventDefault();
  updateState(state, { token: getElement("token").querySelector("input").value, authStatus: "ready" });
};

getElement("files").onchange = ({ target }) => {
  addFiles(target.files);
  target.value = "";
};
document.onpaste = ({ target, clipboardData }) => {
  // A copied spreadsheet cell is on the clipboard as both text and an image. An input takes only the text.
  if (!(target.matches?.("input") && clipboardData.types.includes("text/plain"))) addFiles(clipboardData.files);
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  updateState(state, { isDragging: event.type === "dragover" });
  if (event.type === "drop") addFiles(event.dataTransfer.files);
};

// A double click or a key repeat triggers one action, even if the first event moved another control into its target.
function ignoreRepeatedEvent(event) {
  const isRepeat = event.type === "click" ? event.detail > 1 : event.repeat && ["Enter", " "].includes(event.key);
  if (!isRepeat || !event.target.closest("button:not(#zoom-in, #zoom-out), .checkbox-label")) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["click", "keydown"]) document.addEventListener(type, ignoreRepeatedEvent, { capture: true });

// The footer's height depends on its notices. The scroll padding follows it, so that it never covers the focus.
const footer = document.querySelector("footer");
function revealFocus() {
  const element = document.querySelector("main :focus-visible");
  const box = element?.getBoundingClientRect();
  if (box && box.top < innerHeight && box.bottom > footer.offsetTop) element.scrollIntoView({ block: "nearest" });
}
document.addEventListener("focusin", ({ target }) => target.matches(":active") || revealFocus());
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--footer-height", `${footer.offsetHeight}px`);
  revealFocus();
}).observe(footer);

window.onbeforeunload = (event) => {
  if (getActiveImages().some(hasUnsavedEdits)) event.preventDefault();
};

subscribe(readQueuedImages);
subscribe(renderPage);
updateState(state, { language: getPreferredLanguage() });
await startPersistence();
state.images.forEach(validatePlates);
