// The card of one image. Its elements are created once and updated in place, so inputs keep their focus and text.
import { addPlate, setChecked, setRemoved } from "./corrections.js";
import { cloneTemplate, setProperties, setTextOrHide, translateElements } from "./dom.js";
import { isDoubtful, isEdited, isInLabelledSet } from "./labels.js";
import { renderPlateRows } from "./plate-rows.js";
import { enqueueImage } from "./reading.js";
import { createStages, renderStages } from "./stages.js";
import { state, updateState } from "./state.js";
import { getMessage } from "./i18n.js";
import { openViewer } from "./viewer.js";

function getStatusMessage(image) {
  if (image.status === "failed") return getMessage(image.errorKey);
  if (image.status === "reading" && !state.serverError && state.authStatus === "ready") return getMessage("reading");
  if (image.status !== "read") return getMessage("waiting");
  return image.result.plates.length || isEdited(image) ? "" : getMessage("noPlate");
}

export class Card {
  constructor(image) {
    this.image = image;
    this.node = cloneTemplate("card");
    this.findElement = (selector) => this.node.querySelector(selector);
    this.findElement("h2").textContent = this.findElement("h2").title = image.name;
    this.findElement(".checked").onchange = ({ target }) => setChecked(image, target.checked);
    this.findElement(".retry").onclick = () => enqueueImage(image);
    this.findElement(".details").onclick = () => updateState(image, { isExpanded: !image.isExpanded });
    this.findElement(".zoom").onclick = () => openViewer(image);
    this.bindButton(".add", () => addPlate(image), ".plate:last-child .text");
    this.bindButton(".remove", () => setRemoved(image, true), ".undo");
    this.bindButton(".undo", () => setRemoved(image, false), ".remove");
  }

  // A click on `buttonSelector` runs `action`, and then moves the focus to `focusSelector`.
  bindButton(buttonSelector, action, focusSelector) {
    this.findElement(buttonSelector).onclick = () => {
      action();
      this.render();
      this.findElement(focusSelector).focus();
    };
  }

  render() {
    const { image, node, findElement } = this;
    const renderKey = [image.revision, state.language, state.filter, state.showCandidates, state.serverError, state.authStatus].join();
    if (renderKey === this.lastRenderKey) return;
    this.lastRenderKey = renderKey;
    const [isRead, needsReview] = [image.status === "read", isDoubtful(image)];
    const classes = ["card", image.status, needsReview && "needs-review", isInLabelledSet(image) && "in-set"];
    setProperties(node, {
      className: image.isRemoved ? "removed" : classes.filter(Boolean).join(" "),
      hidden: state.filter === "doubtful" && !needsReview && !image.isPinned,
      ariaBusy: String(!isRead && image.status !== "failed"),
    });
    setTextOrHide(findElement(".placeholder span"), image.isRemoved && getMessage("removed", image.name));
    setTextOrHide(findElement(".message"), getStatusMessage(image));
    setProperties(findElement(".retry"), { hidden: image.status !== "failed" });
    setProperties(findElement(".actions"), { hidden: !isRead });
    if (isRead) this.renderResult();
    translateElements(node);
  }

  renderResult() {
    const { image, findElement } = this;
    // Use the server's preview, because browsers cannot display every format that the server reads.
    if (findElement(".zoom").hidden) findElement(".thumbnail").src = image.result.preview;
    setProperties(findElement(".zoom"), { hidden: false });
    renderPlateRows(findElement(".plates"), image);
    const isImplicitlySelected = image.checked === null && isInLabelledSet(image);
    setProperties(findElement(".checked"), { checked: Boolean(image.checked), indeterminate: isImplicitlySelected });
    setTextOrHide(findElement(".membership"), isInLabelledSet(image) ? getMessage("inSet") : isEdited(image) && getMessage("notInSet"));
    setProperties(findElement(".details"), { ariaExpanded: String(image.isExpanded) });
    if (!image.isExpanded) return findElement(".result")?.remove();
    renderStages(findElement(".result") ?? this.node.appendChild(createStages(image)), image);
  }
}
