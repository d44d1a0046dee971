// DOM helpers. They assign only changed properties, so rendering does not interrupt a click or a text selection.
import { getMessage } from "./i18n.js";

export const formatPercent = (fraction) => `${Math.floor(1000 * fraction) / 10}%`;
export const getElement = (id) => document.getElementById(id);
export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
export const cloneTemplate = (id) => document.importNode(getElement(id).content.firstElementChild, true);

export function createPolygon(corners, className) {
  const polygon = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
  polygon.setAttribute("points", corners.join(" "));
  polygon.classList.add(className);
  return polygon;
}

export function setProperties(node, properties) {
  for (const [name, value] of Object.entries(properties)) if (node[name] !== value) node[name] = value;
}

// Hides `node` if `text` is falsy.
export const setTextOrHide = (node, text) => setProperties(node, { textContent: text || "", hidden: !text });

// The attributes data-text, data-alt and data-label hold the message keys of an element's static text.
export function translateElements(root) {
  for (const node of root.querySelectorAll("[data-text]")) setProperties(node, { textContent: getMessage(node.dataset.text) });
  for (const node of root.querySelectorAll("[data-alt]")) setProperties(node, { alt: getMessage(node.dataset.alt) });
  for (const node of root.querySelectorAll("[data-label]")) {
    setProperties(node, { ariaLabel: getMessage(node.dataset.label), title: getMessage(node.dataset.label) });
  }
}
