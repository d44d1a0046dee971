// Renders the page from the state.
import { Card } from "./card.js";
import { getElement, setProperties, setTextOrHide, translateElements } from "./dom.js";
import { hasUnsavedEdits, isDoubtful, isInLabelledSet } from "./labels.js";
import { getActiveImages, state } from "./state.js";
import { getMessage } from "./i18n.js";
import { renderViewer } from "./viewer.js";

const MAX_NAMES_PER_WARNING = 5;
const cards = new Map();
let renderedLanguage;

function renderCards() {
  const images = new Set(state.images);
  for (const [image, card] of cards) {
    if (images.has(image)) continue;
    card.node.remove();
    cards.delete(image);
  }
  // The newest batch is at the top, and each batch is in its own order.
  const lastNodeOfBatch = new Map();
  for (const image of images) {
    if (!cards.has(image)) cards.set(image, new Card(image));
    const [card, previousNode] = [cards.get(image), lastNodeOfBatch.get(image.batchId)];
    card.render();
    if (!card.node.isConnected) getElement("cards").insertBefore(card.node, previousNode ? previousNode.nextSibling : getElement("cards").firstChild);
    lastNodeOfBatch.set(image.batchId, card.node);
  }
  const isEmpty = !state.isRestoring && !getElement("cards").querySelector(".card:not([hidden])");
  setTextOrHide(getElement("empty-list"), isEmpty && getMessage(images.size ? `${state.filter}Empty` : "allEmpty"));
  getElement("cards").classList.toggle("with-candidates", state.showCandidates);
}

function renderCounts(images) {
  const countImages = (predicate) => images.filter(predicate).length;
  const [readCount, failedCount] = ["read", "failed"].map((status) => countImages((image) => image.status === status));
  const [doubtfulCount, labelledCount, unsavedCount] = [isDoubtful, isInLabelledSet, hasUnsavedEdits].map(countImages);
  const progress = [
    getMessage("done", `${readCount + failedCount} / ${images.length}`),
    failedCount && getMessage("failures", failedCount),
  ];
  setTextOrHide(getElement("status"), images.length && progress.filter(Boolean).join(" · "));
  setTextOrHide(getElement("unsaved"), state.isSaving ? getMessage("saving") : unsavedCount && getMessage("unsaved", unsavedCount));
  setProperties(getElement("labelled-count"), { textContent: String(labelledCount) });
  setProperties(getElement("download-set"), { ariaDisabled: String(!labelledCount) });
  setProperties(getElement("downloads"), { hidden: !images.length });
  for (const id of ["filters", "clear"]) setProperties(getElement(id), { hidden: !state.images.length });
  setTextOrHide(getElement("clear-unsaved"), unsavedCount && getMessage("clearUnsaved", unsavedCount));
  for (const [filter, imageCount] of Object.entries({ all: images.length, doubtful: doubtfulCount })) {
    setProperties(getElement(filter), {
      textContent: getMessage(`${filter}Filter`, imageCount),
      ariaPressed: String(state.filter === filter),
    });
  }
}

function formatWarning([key, names]) {
  const remainder = names.length > MAX_NAMES_PER_WARNING ? ` (+${names.length - MAX_NAMES_PER_WARNING})` : "";
  return getMessage(key, names.slice(0, MAX_NAMES_PER_WARNING).join(", ") + remainder);
}

function renderNotices() {
  const isTokenRequired = state.authStatus !== "ready";
  const noticeKey = isTokenRequired ? "tokenRequired" : (state.serverError ?? (state.slowRequestCount ? "slowServer" : null));
  setTextOrHide(getElement("server-message"), noticeKey && getMessage(noticeKey));
  setProperties(getElement("server-notice"), { hidden: !noticeKey });
  setProperties(getElement("enter-token"), { hidden: !isTokenRequired });
  setProperties(getElement("storage-notice"), { hidden: !state.hasStorageError });
  setTextOrHide(getElement("download-warnings"), state.downloadWarnings.map(formatWarning).join("\n"));
  setProperties(getElement("download-notice"), { hidden: !state.downloadWarnings.length });
}

function renderTokenDialog() {
  const dialog = getElement("token");
  setTextOrHide(dialog.querySelector(".error"), state.token !== null && getMessage("wrongToken"));
  if (state.authStatus !== "prompting") dialog.close();
  else if (!dialog.open && !document.activeElement.matches(".text")) {
    dialog.showModal();
    dialog.querySelector("input").select();
  }
}

export function renderPage() {
  if (renderedLanguage !== state.language) {
    renderedLanguage = state.language;
    document.documentElement.lang = state.language === "zh" ? "zh-Hans" : "en";
    translateElements(document);
  }
  getElement("drop-zone").classList.toggle("drag-over", state.isDragging);
  renderCards();
  renderCounts(getActiveImages());
  renderNotices();
  renderViewer();
  renderTokenDialog();
}
