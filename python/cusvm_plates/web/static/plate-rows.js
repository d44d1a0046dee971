// The editable rows of an image's plates, which its card and the viewer both show.
import { setPlateText } from "./corrections.js";
import { cloneTemplate, formatPercent, setProperties, setTextOrHide } from "./dom.js";
import { getPlateErrorKey, getPlateStatus, getPlateText, hasLowConfidence } from "./labels.js";
import { state, updateState } from "./state.js";
import { getMessage } from "./i18n.js";

// The handlers look the plate up by `index`, because an edit in another tab replaces the plate objects.
function createPlateRow(image, index) {
  const row = cloneTemplate("plate");
  const [input, crop, drawButton] = [".text", ".rectified", ".draw"].map((selector) => row.querySelector(selector));
  const { prediction } = image.plates[index];
  input.oninput = () => setPlateText(image, image.plates[index], input.value);
  input.onblur = () => updateState(image); // renders again, to show the normalised text
  drawButton.onclick = () => updateState(state, { viewedImage: image, drawingIndex: index });
  if (prediction) crop.src = prediction.picture;
  (prediction ? drawButton : crop).remove();
  return row;
}

function formatPlateCaption(plate, image) {
  const status = getPlateStatus(plate, image);
  if (status !== "read") return getMessage(status, plate.prediction?.text);
  const { colour, confidence } = plate.prediction;
  const warnings = hasLowConfidence(plate, image) ? [getMessage("doubtful")] : [];
  return [...warnings, getMessage(colour), `${getMessage("confidence")} ${formatPercent(confidence)}`].join(" · ");
}

function renderPlateRow(row, image, plate) {
  const [input, errorKey] = [row.querySelector(".text"), getPlateErrorKey(plate, image)];
  const isBeingTyped = input === document.activeElement && input.value === plate.inputText;
  if (!isBeingTyped) setProperties(input, { value: getPlateText(plate) });
  setProperties(input, { ariaInvalid: String(Boolean(errorKey)) });
  row.classList.toggle("low-confidence", getPlateStatus(plate, image) === "read" && !image.checked && hasLowConfidence(plate, image));
  setTextOrHide(row.querySelector(".caption"), !errorKey && formatPlateCaption(plate, image));
  setTextOrHide(row.querySelector(".error"), errorKey && getMessage(errorKey));
  if (!plate.prediction) setTextOrHide(row.querySelector(".draw"), getMessage(plate.corners ? "redrawBox" : "drawBox"));
}

export function renderPlateRows(container, image) {
  while (container.children.length > image.plates.length) container.lastElementChild.remove();
  for (const [index, plate] of image.plates.entries()) {
    renderPlateRow(container.children[index] ?? container.appendChild(createPlateRow(image, index)), image, plate);
  }
}
