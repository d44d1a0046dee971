// The application state. Components keep no state: they render from this object, and modify it with updateState().
export const state = {
  language: "en", // or "zh"
  images: [], // in insertion order
  filter: "all", // or "doubtful"
  showCandidates: true,
  isDragging: false,
  isRestoring: true, // until the stored images are loaded
  hasStorageError: false,
  viewedImage: null, // the image in the viewer
  drawingIndex: null, // the index in viewedImage.plates of the plate whose box is being drawn
  viewerNoticeKey: null, // a message key
  serverError: null, // or "unreachable" or "busy"
  slowRequestCount: 0,
  token: null,
  authStatus: "ready", // or, while the server requires a token, "prompting" or "cancelled"
  isSaving: false,
  downloadWarnings: [], // from the last download, as [message key, file names] pairs
};

export const createImage = (name, loadContent) => ({
  id: null, // unique across tabs, and ordered by the time of insertion
  batchId: null, // shared by the images that were added together
  name, // unique in state.images
  loadContent, // returns a promise of the image's Blob
  content: null, // the last result of loadContent()
  blob: null, // the value of `content`, once it is resolved
  status: "waiting", // then "reading", and finally "read" or "failed"
  errorKey: null, // a message key
  result: null, // the response of /api/explain
  plates: [],
  checked: null, // true or false once the user has clicked the checkbox
  checkedUnedited: null, // the value of `checked` that applies when the image has no edits
  lastDownloadEdits: null, // serializeEdits() at the last download of either file that included the image
  labelledSetEdits: null, // serializeEdits() in the last labelled set
  isExpanded: false,
  isRemoved: false,
  isPinned: false, // keeps the card in the filter "doubtful" while the user corrects it
  revision: 0,
});

// `prediction` is null for a plate that the user added. `validation` is the result of validating `inputText`.
export const createPlate = (prediction = null) => ({
  prediction,
  corners: prediction?.corners ?? null,
  inputText: prediction?.text ?? "",
  validation: { text: prediction?.text ?? "", is_plate: Boolean(prediction) },
  isValidating: false,
});

const listeners = new Set();
let isNotificationScheduled = false;

export const subscribe = (listener) => listeners.add(listener);

// `target` is `state` or one of its images. Synchronous updates are batched into one call of each listener.
export function updateState(target, fields = {}) {
  Object.assign(target, fields);
  if (target !== state) target.revision++;
  if (isNotificationScheduled) return;
  isNotificationScheduled = true;
  queueMicrotask(() => {
    isNotificationScheduled = false;
    for (const listener of listeners) listener();
  });
}

export function waitUntil(predicate) {
  return new Promise((resolve) => {
    const checkPredicate = () => {
      if (!predicate()) return;
      listeners.delete(checkPredicate);
      resolve();
    };
    subscribe(checkPredicate);
    checkPredicate();
  });
}

export const getActiveImages = () => state.images.filter((image) => !image.isRemoved);

// Appends `images` to the state. A name that is in use gets a number, as in "car (2).jpg".
export function appendImages(images) {
  const usedNames = new Set(state.images.map((image) => image.name));
  const newNames = new Set(images.map((image) => image.name));
  for (const image of images) {
    const { name } = image;
    for (let copyNumber = 2; usedNames.has(image.name) || (image.name !== name && newNames.has(image.name)); copyNumber++) {
      image.name = name.replace(/(\.[^.]*)?$/, ` (${copyNumber})$1`);
    }
    usedNames.add(image.name);
  }
  updateState(state, { images: [...state.images, ...images] });
}
