// Persists the images in IndexedDB, and synchronises them between the tabs that show this page.
import { RequestError } from "./api.js";
import { appendImages, createImage, createPlate, getActiveImages, state, subscribe, updateState } from "./state.js";

const DATABASE_NAME = `cusvm-plates:${location.pathname}`; // each mount path has its own images
// Each store is keyed by image id. They are separate so that a keystroke rewrites only the small record in "edits".
const STORE_NAMES = ["edits", "files", "results"];
const RETRY_INTERVAL_MS = 2000; // no event reports that storage has become free

const snapshots = new Map(); // for each image id, the { edits, blob, result } that this tab last read or wrote
const pendingIds = new Set();
const failedIds = new Set();
let lastRevisions = new Map();
let database, channel;
let isSyncing = false;

const findImage = (id) => state.images.find((image) => image.id === id);
const getStores = (transaction) => STORE_NAMES.map((name) => transaction.objectStore(name));

// `target` is an IDBRequest or an IDBTransaction.
function toPromise(target) {
  return new Promise((resolve, reject) => {
    target.onsuccess = target.oncomplete = () => resolve(target.result);
    target.onerror = target.onabort = () => reject(target.error);
  });
}

function encodeEdits({ status, errorKey, plates, checked, checkedUnedited, lastDownloadEdits, labelledSetEdits }) {
  return JSON.stringify({
    status: status === "reading" ? "waiting" : status,
    errorKey,
    plates: plates.map(({ inputText, validation, corners }) => ({ inputText, validation, corners })),
    checked,
    checkedUnedited,
    lastDownloadEdits,
    labelledSetEdits,
  });
}

async function readRecord(transaction, id) {
  const [edits, file, result = null] = await Promise.all(getStores(transaction).map((store) => toPromise(store.get(id))));
  return { id, edits, result, ...file };
}

// Updates the image of `record`, or creates it if this tab does not have it. Returns the image.
function applyRecord({ id, name, batchId, edits, blob, result }) {
  const image = findImage(id) ?? { ...createImage(name), id, batchId };
  const fields = JSON.parse(edits);
  snapshots.set(id, { edits, blob, result });
  updateState(image, {
    ...fields,
    plates: fields.plates.map((plate, index) => ({ ...createPlate(result.plates[index]), ...plate })),
    loadContent: () => (blob ? Promise.resolve(blob) : Promise.reject(new RequestError(fields.errorKey))),
    content: Promise.resolve(blob),
    blob,
    result,
    isRemoved: false,
  });
  return image;
}

async function loadImage(transaction, id) {
  const record = await readRecord(transaction, id);
  if (record.edits) {
    const image = applyRecord(record);
    if (!findImage(id)) appendImages([image]);
  } else {
    snapshots.delete(id);
    updateState(state, { images: state.images.filter((image) => image.id !== id) });
  }
}

async function saveImage(transaction, image) {
  const { id, name, batchId, blob, result } = image;
  const [edits, snapshot] = [encodeEdits(image), snapshots.get(id)];
  const isLoading = !blob && image.status !== "failed";
  if (isLoading || edits === snapshot?.edits) return;
  const [editStore, fileStore, resultStore] = getStores(transaction);
  if (blob !== snapshot?.blob) fileStore.put({ name, batchId, blob }, id);
  if (result !== snapshot?.result) resultStore.put(result, id);
  editStore.put(edits, id);
  await toPromise(transaction);
  snapshots.set(id, { edits, blob, result });
  channel.postMessage(id);
}

async function deleteImage(transaction, id) {
  for (const store of getStores(transaction)) store.delete(id);
  await toPromise(transaction);
  snapshots.delete(id);
  channel.postMessage(id);
}

// The comparison with the snapshot and the write are one transaction, so a stale tab cannot overwrite newer edits.
async function syncImage(id) {
  const transaction = database.transaction(STORE_NAMES, "readwrite");
  const storedEdits = await toPromise(transaction.objectStore("edits").get(id));
  const image = getActiveImages().find((image) => image.id === id);
  if (!image && snapshots.has(id)) await deleteImage(transaction, id);
  else if (storedEdits !== snapshots.get(id)?.edits) await loadImage(transaction, id);
  else if (image) await saveImage(transaction, image);
}

async function syncImages(ids) {
  for (const id of ids) pendingIds.add(id);
  if (isSyncing) return;
  isSyncing = true;
  while (pendingIds.size) {
    // Stored images go first, so that an edit does not wait for the files of a large batch.
    const queue = [...pendingIds];
    const id = queue.find((id) => snapshots.has(id)) ?? queue[0];
    pendingIds.delete(id);
    const isRetry = failedIds.delete(id);
    try {
      await syncImage(id);
      if (isRetry) retryOldestFailure();
    } catch {
      if (snapshots.has(id) || findImage(id)?.isRemoved === false) failedIds.add(id);
    }
    if (state.hasStorageError !== failedIds.size > 0) updateState(state, { hasStorageError: failedIds.size > 0 });
  }
  isSyncing = false;
}

const retryOldestFailure = () => syncImages([...failedIds].slice(0, 1));

function syncChangedImages() {
  const revisions = new Map(state.images.map(({ id, revision }) => [id, revision]));
  syncImages([...lastRevisions.keys(), ...revisions.keys()].filter((id) => revisions.get(id) !== lastRevisions.get(id)));
  lastRevisions = revisions;
}

async function restoreImages() {
  const request = indexedDB.open(DATABASE_NAME, 1);
  request.onupgradeneeded = () => STORE_NAMES.forEach((name) => request.result.createObjectStore(name));
  database = await toPromise(request);
  // These events mean that the site's data is being deleted. Each image then fails to sync, which shows the notice.
  database.onclose = database.onversionchange = () => {
    database.close();
    snapshots.clear();
    syncImages(lastRevisions.keys());
  };
  channel = new BroadcastChannel(DATABASE_NAME);
  channel.onmessage = ({ data: id }) => syncImages([id]);
  const transaction = database.transaction(STORE_NAMES);
  const ids = await toPromise(transaction.objectStore("edits").getAllKeys());
  const records = await Promise.all(ids.map((id) => readRecord(transaction, id)));
  appendImages(records.map(applyRecord).filter(({ id }) => !findImage(id)));
}

export async function startPersistence() {
  await restoreImages().catch(() => {}); // if the browser refuses storage, the first write reports it
  subscribe(syncChangedImages);
  setInterval(retryOldestFailure, RETRY_INTERVAL_MS);
  updateState(state, { isRestoring: false });
}
