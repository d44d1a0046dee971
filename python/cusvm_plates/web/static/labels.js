// Values derived from an image's state: the text and status of its plates, and its membership of the labelled set.
export function getPlateText({ inputText, validation }) {
  return validation?.is_plate || validation?.text === "" ? validation.text : inputText.trim();
}

const isUnchanged = (plate) => getPlateText(plate) === plate.prediction?.text;
const getPlateRank = (plate) => [isUnchanged(plate), plate.prediction, plate.corners].filter(Boolean).length;

// Returns the message key of the error in a plate that the user typed, or null. Of the plates with one text, all are
// duplicates except the first of the highest rank.
export function getPlateErrorKey(plate, image) {
  const text = getPlateText(plate);
  if (!text || isUnchanged(plate)) return null;
  if (plate.validation?.is_plate === false) return "rejected";
  const [original] = image.plates.filter((other) => getPlateText(other) === text).sort((a, b) => getPlateRank(b) - getPlateRank(a));
  return plate === original ? null : "duplicate";
}

// "blank" is an added plate that is ignored, because it has no text or is a duplicate.
export function getPlateStatus(plate, image) {
  const [{ prediction, validation }, errorKey] = [plate, getPlateErrorKey(plate, image)];
  if (errorKey) return errorKey === "duplicate" && !prediction ? "blank" : "rejected";
  if (!getPlateText(plate)) return prediction ? "deleted" : "blank";
  if (!validation) return "unverified";
  if (!prediction) return "added";
  return isUnchanged(plate) ? "read" : "corrected";
}

const getPlatesWithStatus = (image, ...statuses) => image.plates.filter((plate) => statuses.includes(getPlateStatus(plate, image)));
export const hasPlateWithStatus = (image, status) => getPlatesWithStatus(image, status).length > 0;
export const getLabelledPlates = (image) => getPlatesWithStatus(image, "read", "corrected", "added", "unverified");
export const getNonBlankPlates = (image) => image.plates.filter((plate) => getPlateStatus(plate, image) !== "blank");
export const isEdited = (image) => getPlatesWithStatus(image, "read", "blank").length < image.plates.length;

// An edit selects the image without changing its checkbox, so it cannot race with a click on the checkbox.
export const isSelected = (image) => image.checked ?? isEdited(image);
export const isInLabelledSet = (image) => isSelected(image) && !hasPlateWithStatus(image, "rejected");

export const hasLowConfidence = ({ prediction }, image) => prediction.confidence < image.result.doubtful_below;

// Returns whether the filter "doubtful" lists the image: it failed, has an invalid plate, or is unchecked and has
// a low-confidence plate or no plate.
export function isDoubtful(image) {
  if (image.status !== "read") return image.status === "failed";
  if (hasPlateWithStatus(image, "rejected")) return true;
  const lowConfidencePlates = getPlatesWithStatus(image, "read").filter((plate) => hasLowConfidence(plate, image));
  return !image.checked && (lowConfidencePlates.length > 0 || !(image.result.plates.length || isEdited(image)));
}

// Returns the user's edits as a comparable string, or null if there are none.
export function serializeEdits(image) {
  if (!isEdited(image) && !image.checked) return null;
  return JSON.stringify([isInLabelledSet(image), getNonBlankPlates(image).map((plate) => [getPlateText(plate), plate.corners])]);
}

// A reverted edit is unsaved too, if a download has it. Only the labelled set saves the edits of an image that is in it.
export const hasUnsavedEdits = (image) =>
  serializeEdits(image) !== (isInLabelledSet(image) ? image.labelledSetEdits : image.lastDownloadEdits);
