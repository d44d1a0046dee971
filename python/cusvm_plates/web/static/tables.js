// The page's two CSV files: the results, and the labels for `cusvm-plates train`.
import { getLabelledPlates, getNonBlankPlates, getPlateErrorKey, getPlateStatus, getPlateText, isInLabelledSet } from "./labels.js";
import { getMessage } from "./i18n.js";

// A leading apostrophe prevents a spreadsheet from evaluating the cell as a formula.
const formatCell = (value) => `"${String(value ?? "").replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
const formatCorners = ({ corners }) => corners?.flat().map((value) => Math.max(value, 0)).join(" ") ?? "";

// The byte-order mark makes a spreadsheet decode the file as UTF-8.
function buildCsv(columns, records) {
  const rows = [columns, ...records.map((record) => columns.map((column) => record[column]))];
  return new Blob(["\ufeff", ...rows.map((row) => `${row.map(formatCell)}\r\n`)], { type: "text/csv" });
}

function buildPlateRecord(plate, image) {
  const [status, { prediction }] = [getPlateStatus(plate, image), plate];
  const record = { status, read_as: prediction?.text };
  if (status === "deleted") return record;
  if (status === "rejected") return { ...record, typed: getPlateText(plate), error: getMessage(getPlateErrorKey(plate, image)) };
  const confidence = status === "read" ? prediction.confidence : "";
  return { ...record, plate: getPlateText(plate), confidence, colour: prediction?.colour, corners: formatCorners(plate) };
}

function buildImageRecords(image) {
  if (image.status === "failed") return [{ status: "failed", error: getMessage(image.errorKey) }];
  if (image.status !== "read") return [{ status: "waiting", error: getMessage("waiting") }];
  const plates = getNonBlankPlates(image);
  return plates.length ? plates.map((plate) => buildPlateRecord(plate, image)) : [{ status: "no plate" }];
}

export function buildResultsCsv(images) {
  const columns = ["file", "plate", "confidence", "colour", "corners", "read_as", "error", "status", "typed", "in_set"];
  const records = images.flatMap((image) =>
    buildImageRecords(image).map((record) => ({ ...record, file: image.name, in_set: isInLabelledSet(image) ? "yes" : "no" })),
  );
  return buildCsv(columns, records);
}

export function getImageLabel(image) {
  const plates = getLabelledPlates(image);
  return { plate: plates.map(getPlateText).join("|"), corners: plates.map(formatCorners).join("|") };
}

export const buildLabelsCsv = (labels) => buildCsv(["file", "plate", "corners"], labels);
