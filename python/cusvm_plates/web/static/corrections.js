// The user's edits to images and plates. The server validates the entered text against the plate grammar.
import { fetchJson } from "./api.js";
import { isDoubtful, isEdited } from "./labels.js";
import { createPlate, getActiveImages, state, updateState } from "./state.js";

function editImage(image, fields = {}) {
  updateState(image, { isPinned: image.isPinned || isDoubtful(image), ...fields });
}

// Afterwards, the last plate of `image` is an empty added one.
export function addPlate(image) {
  const lastPlate = image.plates.at(-1);
  if (!lastPlate || lastPlate.inputText || lastPlate.corners) editImage(image, { plates: [...image.plates, createPlate()] });
}

export function setPlateCorners(image, plate, corners) {
  plate.corners = corners;
  editImage(image);
}

export const setRemoved = (image, isRemoved) => editImage(image, { isRemoved });

export function setChecked(image, isChecked) {
  editImage(image, isEdited(image) ? { checked: isChecked } : { checked: isChecked || null, checkedUnedited: isChecked || null });
}

export function setPlateText(image, plate, inputText) {
  editImage(image);
  Object.assign(plate, { inputText, validation: validateLocally(plate, inputText.trim()) });
  // If the user checks an added plate and then clears it, the checkbox must not confirm that the image has no plate.
  if (!image.result.plates.length && !isEdited(image)) editImage(image, { checked: image.checkedUnedited });
  validatePlates(image);
}

export function validatePlates(image) {
  for (const plate of image.plates) if (!plate.validation && !plate.isValidating) validateOnServer(image, plate);
}

// Returns null if only the server can validate `text`. "|" is invalid, because it separates plates in labels.csv.
function validateLocally({ prediction }, text) {
  if (!text || text.includes("|")) return { text, is_plate: false };
  return text === prediction?.text ? { text, is_plate: true } : null;
}

async function validateOnServer(image, plate) {
  plate.isValidating = true;
  while (!plate.validation) {
    const { inputText } = plate;
    const validation = await fetchJson(`spelling?${new URLSearchParams({ text: inputText })}`).catch(() => null);
    if (inputText !== plate.inputText) continue;
    if (!validation) break; // the plate keeps the status "unverified"
    plate.validation = validation;
  }
  plate.isValidating = false;
  editImage(image);
}

export function setFilter(filter) {
  updateState(state, { filter, images: getActiveImages() });
  for (const image of state.images) updateState(image, { isPinned: false });
}
