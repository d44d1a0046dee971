// The section of an expanded card that visualises the stages of the recognition pipeline.
import { cloneTemplate, createElement, createPolygon, formatPercent } from "./dom.js";
import { getPlateStatus } from "./labels.js";
import { state, updateState } from "./state.js";
import { openViewer } from "./viewer.js";

function createCharacterItem(character, minConfidence) {
  const item = cloneTemplate("character");
  const findElement = (selector) => item.querySelector(selector);
  findElement(".crop").src = character.cut;
  findElement(".hog").src = character.hog;
  findElement("b").textContent = character.text;
  findElement(".confidence").textContent = formatPercent(character.confidence);
  findElement(".doubtful-label").hidden = !item.classList.toggle("doubtful", character.confidence < minConfidence);
  item.append(
    ...character.runners_up.map(([text, probability]) => createElement("small", { textContent: `${text} ${formatPercent(probability)}` })),
  );
  return item;
}

export function createStages(image) {
  const { size, preview, proposed, verified, plates, seconds, doubtful_below } = image.result;
  const stages = cloneTemplate("stages");
  const findElement = (selector) => stages.querySelector(selector);
  const svg = findElement("svg");
  svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  svg.ariaLabel = image.name;
  svg.onclick = () => openViewer(image);
  findElement("image").setAttribute("href", preview);
  const accepted = plates.map((plate) => plate.corners);
  for (const [className, quads] of Object.entries({ proposed, verified, accepted })) {
    svg.append(...quads.map((quad) => createPolygon(quad, className)));
  }
  for (const [stage, duration] of Object.entries(seconds)) {
    const term = createElement("dt");
    term.dataset.text = stage;
    findElement(".timings").append(term, createElement("dd", { textContent: `${(1000 * duration).toFixed(1)} ms` }));
  }
  for (const { characters } of plates) {
    const list = findElement(".readings").appendChild(createElement("ol", { className: "characters" }));
    list.append(...characters.map((character) => createCharacterItem(character, doubtful_below)));
  }
  findElement(".candidates").onchange = ({ target }) => updateState(state, { showCandidates: target.checked });
  return stages;
}

export function renderStages(stages, image) {
  stages.querySelector(".candidates").checked = state.showCandidates;
  for (const [index, list] of stages.querySelectorAll(".characters").entries()) {
    list.classList.toggle("overridden", getPlateStatus(image.plates[index], image) !== "read");
  }
}
