// The upload queue. It adds images to the state, and sends them to the server in order.
import { fetchBlob, fetchJson, RequestError } from "./api.js";
import { appendImages, createImage, createPlate, getActiveImages, state, updateState } from "./state.js";

const MAX_CONCURRENT_UPLOADS = 2;
const MAX_COPY_BYTES = 128 * 2 ** 20; // above the server's upload limit
let copyQueue = Promise.resolve();
let sampleId = 0;
let lastBatchTime = 0;

// A File only references a file on disk, which may be moved or modified before the download.
async function copyFile(file) {
  if (file.size > MAX_COPY_BYTES) throw new RequestError("tooLarge");
  const bytes = await file.arrayBuffer().catch(() => {
    throw new RequestError("unreadableFile");
  });
  if (!bytes.byteLength) throw new RequestError("emptyFile");
  const copy = new Blob([bytes]);
  // A browser reports that its blob storage is full only when the blob is read.
  return copy.slice(0, 1).arrayBuffer().then(() => copy, () => file);
}

function enqueueCopy(file) {
  const copy = copyQueue.then(() => copyFile(file));
  copyQueue = copy.catch(() => {});
  return copy;
}

export function enqueueImage(image) {
  const content = image.loadContent();
  content.then((blob) => updateState(image, { blob }), () => {}); // readImage() reports the error
  updateState(image, { content, status: "waiting", errorKey: null });
  if (state.authStatus === "cancelled") updateState(state, { authStatus: "prompting" });
}

function addImages(images) {
  if (!images.length) return;
  images[0].isExpanded = images.length === 1;
  lastBatchTime = Math.max(Date.now(), lastBatchTime + 1);
  const batchId = `${lastBatchTime}-${Math.random()}`; // crypto.randomUUID() is unavailable over plain HTTP
  for (const [index, image] of images.entries()) Object.assign(image, { batchId, id: `${batchId}-${String(index).padStart(9, "0")}` });
  updateState(state, { images: getActiveImages(), filter: "all" });
  appendImages(images);
  images.forEach(enqueueImage);
}

export const addFiles = (files) => addImages([...files].map((file) => createImage(file.name, () => enqueueCopy(file))));

export function addSample() {
  do sampleId++;
  while (state.images.some((image) => image.name === `sample-${sampleId}.jpg`));
  const path = `sample?seed=${sampleId + 1}`;
  addImages([createImage(`sample-${sampleId}.jpg`, () => fetchBlob(path))]);
}

async function readImage(image) {
  updateState(image, { status: "reading" });
  let fields;
  try {
    const result = await fetchJson("explain", await image.content);
    fields = { status: "read", errorKey: null, result, plates: result.plates.map((plate) => createPlate(plate)) };
  } catch (error) {
    fields = { status: "failed", errorKey: error instanceof RequestError ? error.message : "failed" };
  }
  if (!image.result) updateState(image, fields); // another tab may have read and corrected it meanwhile
}

export function readQueuedImages() {
  const freeSlotCount = MAX_CONCURRENT_UPLOADS - state.images.filter((image) => image.status === "reading").length;
  getActiveImages().filter((image) => image.status === "waiting").slice(0, freeSlotCount).forEach(readImage);
}
