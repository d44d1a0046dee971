// Downloads of the results and the labelled set. Each records the edits that it saved, and warns of omissions.
import { sleep } from "./api.js";
import { hasPlateWithStatus, isInLabelledSet, serializeEdits } from "./labels.js";
import { getActiveImages, state, updateState, waitUntil } from "./state.js";
import { buildLabelsCsv, buildResultsCsv, getImageLabel } from "./tables.js";
import { computeCrc32, createZip } from "./zip.js";

const VALIDATION_TIMEOUT_MS = 1000; // a download then proceeds without the server
const MAX_ARCHIVE_BYTES = 2 ** 31; // of images in one ZIP file, well below the format's limit of 4 GB
const MAX_NAME_LENGTH = 50; // in characters; with its numeric prefix, a name fits any file system

const isUnverified = (image) => hasPlateWithStatus(image, "unverified");
const isRejected = (image) => hasPlateWithStatus(image, "rejected");

function saveFile(name, blob) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// `writeFiles(images)` returns its warnings, as an object that maps each message key to the affected images.
async function runDownload(writeFiles) {
  if (state.isSaving) return;
  updateState(state, { isSaving: true, downloadWarnings: [] });
  try {
    await Promise.race([waitUntil(() => !getActiveImages().some(isUnverified)), sleep(VALIDATION_TIMEOUT_MS)]);
    const warnings = Object.entries(await writeFiles(getActiveImages())).filter(([, images]) => images.length);
    updateState(state, { downloadWarnings: warnings.map(([key, images]) => [key, images.map((image) => image.name)]) });
  } catch {
    updateState(state, { downloadWarnings: [["downloadFailed", []]] });
  } finally {
    updateState(state, { isSaving: false });
  }
}

function writeResults(images) {
  saveFile("plates.csv", buildResultsCsv(images));
  for (const image of images) updateState(image, { lastDownloadEdits: serializeEdits(image) });
  return {
    markedWaiting: images.filter((image) => ["waiting", "reading"].includes(image.status)),
    markedRejected: images.filter(isRejected),
    outdatedSet: images.filter((image) => ![null, serializeEdits(image)].includes(image.labelledSetEdits)),
  };
}

function createArchiveEntry(image, index) {
  const safeName = [...image.name.replace(/[^\p{L}\p{N}.]/gu, "_")].slice(-MAX_NAME_LENGTH).join("");
  return { image, name: `${index + 1}_${safeName}`, label: getImageLabel(image), edits: serializeEdits(image) };
}

function splitIntoArchives(entries) {
  const archives = [];
  let byteCount = Infinity;
  for (const entry of entries) {
    byteCount += entry.blob.size;
    if (byteCount > MAX_ARCHIVE_BYTES) {
      archives.push([]);
      byteCount = entry.blob.size;
    }
    archives.at(-1).push(entry);
  }
  return archives;
}

// A new labelled set without `image` supersedes the one that had its edits.
function markOmittedFromSet(image) {
  const lastDownloadEdits = image.lastDownloadEdits === image.labelledSetEdits ? null : image.lastDownloadEdits;
  updateState(image, { lastDownloadEdits, labelledSetEdits: null });
}

async function writeLabelledSet(images) {
  const selectedImages = images.filter(isInLabelledSet);
  const formerImages = images.filter((image) => image.labelledSetEdits && !isInLabelledSet(image));
  const warnings = {
    omittedRejected: images.filter(isRejected),
    omittedUnreadable: [],
    savedUnverified: selectedImages.filter(isUnverified),
    emptySet: selectedImages.length ? [] : images,
    outdatedSet: selectedImages.length ? [] : formerImages,
  };
  const entries = [];
  // All labels are captured before the first await, because the user may continue to edit.
  for (const entry of selectedImages.map(createArchiveEntry)) {
    try {
      const { blob } = entry.image;
      entries.push({ ...entry, blob, crc: await computeCrc32(blob) });
    } catch {
      warnings.omittedUnreadable.push(entry.image);
    }
  }
  for (const [index, archiveEntries] of splitIntoArchives(entries).entries()) {
    const blob = buildLabelsCsv(archiveEntries.map(({ name, label }) => ({ file: name, ...label })));
    const labelsEntry = { name: "labels.csv", blob, crc: await computeCrc32(blob) };
    saveFile(index ? `labelled-set-${index + 1}.zip` : "labelled-set.zip", createZip([labelsEntry, ...archiveEntries]));
    for (const { image, edits } of archiveEntries) updateState(image, { lastDownloadEdits: edits, labelledSetEdits: edits });
  }
  if (entries.length) formerImages.forEach(markOmittedFromSet);
  return warnings;
}

export const downloadResults = () => runDownload(writeResults);
export const downloadLabelledSet = () => runDownload(writeLabelledSet);
