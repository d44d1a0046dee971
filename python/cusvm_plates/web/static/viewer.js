// The dialog that shows one image at full resolution, where the user draws the box of a missed plate.
import { fetchBlob } from "./api.js";
import { addPlate, setPlateCorners } from "./corrections.js";
import { createPolygon, getElement, setTextOrHide, translateElements } from "./dom.js";
import { getPlateStatus } from "./labels.js";
import { renderPlateRows } from "./plate-rows.js";
import { getActiveImages, state, updateState } from "./state.js";
import { getMessage } from "./i18n.js";
import { Viewport } from "./viewport.js";

const dialog = getElement("viewer");
const findElement = (selector) => dialog.querySelector(selector);
const [svg, imageElement, rows] = ["svg", "image", ".plates"].map(findElement);
let renderedImage = null;
let renderedDrawingIndex = null;

export const openViewer = (image) => updateState(state, { viewedImage: image });
const closeViewer = () => updateState(state, { viewedImage: null, drawingIndex: null });

const viewport = new Viewport(svg, (corners) => {
  const { viewedImage, drawingIndex } = state;
  setPlateCorners(viewedImage, viewedImage.plates[drawingIndex], corners);
  updateState(state, { drawingIndex: null });
  rows.children[drawingIndex].querySelector(".text").focus();
});

getElement("zoom-in").onclick = () => viewport.zoomBy(1);
getElement("zoom-out").onclick = () => viewport.zoomBy(-1);
getElement("close-viewer").onclick = dialog.onclose = closeViewer;
getElement("add-box").onclick = () => {
  addPlate(state.viewedImage);
  updateState(state, { drawingIndex: state.viewedImage.plates.length - 1 });
};
// A tap's default action would take the focus back from the input of the plate whose box it completes.
svg.onmousedown = (event) => event.preventDefault();
dialog.onkeydown = (event) => {
  if (event.key === "Escape" && state.drawingIndex !== null) {
    event.preventDefault();
    updateState(state, { drawingIndex: null });
  } else if (!event.target.matches("input")) viewport.handleKeyDown(event);
};

// The server decodes the file, so that any format is displayed, in the orientation that the corners refer to.
async function loadFullResolution(image) {
  updateState(state, { viewerNoticeKey: "loadingFullSize" });
  const blob = await fetchBlob("decode", image.blob).catch(() => null);
  if (image !== renderedImage) return;
  if (blob) setImageUrl(URL.createObjectURL(blob));
  updateState(state, { viewerNoticeKey: blob ? null : "previewOnly" });
}

function setImageUrl(url) {
  URL.revokeObjectURL(imageElement.getAttribute("href"));
  imageElement.setAttribute("href", url);
}

function showImage(image) {
  renderedImage = image;
  rows.replaceChildren();
  setImageUrl(image?.result.preview ?? "data:,");
  if (!image) return dialog.close();
  const [width, height] = image.result.size;
  imageElement.setAttribute("width", width);
  imageElement.setAttribute("height", height);
  findElement("h2").textContent = image.name;
  viewport.reset(image.result.size);
  dialog.showModal();
  svg.focus();
  loadFullResolution(image);
}

export function renderViewer() {
  const { viewedImage: image, drawingIndex } = state;
  if (image && !(getActiveImages().includes(image) && image.result)) return closeViewer(); // another tab removed it
  if (image !== renderedImage) showImage(image);
  if (drawingIndex !== renderedDrawingIndex) {
    renderedDrawingIndex = drawingIndex;
    viewport.setSelecting(drawingIndex !== null);
    if (viewport.isSelecting) svg.focus();
  }
  if (!image) return;
  renderPlateRows(rows, image);
  const boxedPlates = image.plates.filter((plate) => plate.corners && getPlateStatus(plate, image) !== "deleted");
  findElement(".boxes").replaceChildren(...boxedPlates.map((plate) => createPolygon(plate.corners, plate.prediction ? "accepted" : "drawn")));
  setTextOrHide(getElement("viewer-hint"), getMessage(viewport.isSelecting ? "drawHint" : "zoomHint"));
  setTextOrHide(getElement("viewer-notice"), state.viewerNoticeKey && getMessage(state.viewerNoticeKey));
  translateElements(dialog);
}
