// Zooms and pans an SVG image, and selects a box in it, by mouse, touch or keyboard. Points are in image pixels.
const ZOOM_STEP = 1.5;
const WHEEL_PIXELS_PER_STEP = 120;
const MIN_VISIBLE_PIXELS = 40; // of the image's longer side, at the maximum zoom
const MIN_BOX_SCREEN_PIXELS = 4; // a shorter drag is a click, which sets one corner
const PAN_SCREEN_PIXELS = 20;
const FINE_PAN_SCREEN_PIXELS = 2; // with Shift
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ZOOM_KEY_STEPS = { "+": 1, "=": 1, "-": -1, 0: -Infinity };

const clamp = (value, min, max) => Math.max(min, Math.min(value, max));
const getPosition = ({ clientX, clientY }) => [clientX, clientY];
const getDistance = ([x1, y1], [x2, y2] = [x1, y1]) => Math.hypot(x2 - x1, y2 - y1);

// Returns the corners of the box between two points, clockwise from the top left.
function toCorners([x1, y1], [x2, y2]) {
  const [left, top, right, bottom] = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)].map(Math.round);
  return [[left, top], [right, top], [right, bottom], [left, bottom]];
}

export class Viewport {
  pointers = new Map(); // the screen position of each pressed pointer, by pointerId
  isSelecting = false;
  anchor = null; // the first corner of the box that is being selected

  // `onSelect(corners)` receives each selected box.
  constructor(svg, onSelect) {
    Object.assign(this, { svg, onSelect });
    svg.onpointerdown = (event) => this.handlePointerDown(event);
    svg.onpointermove = (event) => this.handlePointerMove(event);
    svg.onpointerup = svg.onpointercancel = (event) => this.handlePointerUp(event);
    svg.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(-event.deltaY / WHEEL_PIXELS_PER_STEP, this.toImagePoint(getPosition(event)));
    };
  }

  // The number of screen pixels per image pixel.
  get scale() {
    return this.svg.getScreenCTM().a;
  }

  toImagePoint(position) {
    const { x, y } = new DOMPoint(...position).matrixTransform(this.svg.getScreenCTM().inverse());
    return this.clampPoint([x, y]);
  }

  clampPoint(point) {
    return point.map((value, axis) => clamp(value, 0, this.size[axis]));
  }

  reset(size) {
    this.size = size;
    this.pointers.clear();
    this.setView(size.map((length) => length / 2), 1);
  }

  // At `zoom` 1, the whole image fits.
  setView(centre, zoom) {
    Object.assign(this, { centre: this.clampPoint(centre), zoom });
    const extent = this.size.map((length) => length / zoom);
    this.svg.setAttribute("viewBox", [...this.centre.map((value, axis) => value - extent[axis] / 2), ...extent].join(" "));
    this.renderSelection(this.centre);
  }

  // `fixedPoint` keeps its position on the screen.
  zoomBy(stepCount, fixedPoint = this.centre) {
    const zoom = Math.min(this.zoom * ZOOM_STEP ** stepCount, Math.max(...this.size) / MIN_VISIBLE_PIXELS);
    if (zoom <= 1) this.setView(this.size.map((length) => length / 2), 1);
    else this.setView(fixedPoint.map((value, axis) => value + ((this.centre[axis] - value) * this.zoom) / zoom), zoom);
  }

  panBy(screenOffset) {
    this.setView(this.centre.map((value, axis) => value + screenOffset[axis] / this.scale), this.zoom);
  }

  setSelecting(isSelecting) {
    Object.assign(this, { isSelecting, anchor: null });
    this.svg.classList.toggle("selecting", isSelecting);
    this.renderSelection();
  }

  renderSelection(point) {
    this.svg.querySelector(".selection").setAttribute("points", this.anchor ? toCorners(this.anchor, point).join(" ") : "");
  }

  // The first call sets the anchor. A later one completes the box, unless the box is degenerate.
  addCorner(point) {
    this.anchor ??= point;
    const minLength = Math.max(1, MIN_BOX_SCREEN_PIXELS / this.scale);
    if (point.every((value, axis) => Math.abs(value - this.anchor[axis]) >= minLength)) this.onSelect(toCorners(this.anchor, point));
  }

  handlePointerDown(event) {
    if (event.button) return;
    this.svg.focus();
    this.svg.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, getPosition(event));
    if (!event.isPrimary) this.setSelecting(this.isSelecting); // a pinch discards the anchor of its first finger
    else if (this.isSelecting) this.anchor ??= this.toImagePoint(getPosition(event));
  }

  handlePointerMove(event) {
    const [previous, position] = [this.pointers.get(event.pointerId), getPosition(event)];
    if (this.anchor) return this.renderSelection(this.toImagePoint(position));
    if (!previous) return;
    const previousSpan = getDistance(...this.pointers.values());
    this.pointers.set(event.pointerId, position);
    const span = getDistance(...this.pointers.values());
    this.panBy(previous.map((value, axis) => (value - position[axis]) / this.pointers.size));
    if (!(span && previousSpan)) return;
    const [first, second] = this.pointers.values();
    const midpoint = first.map((value, axis) => (value + second[axis]) / 2);
    this.zoomBy(Math.log(span / previousSpan) / Math.log(ZOOM_STEP), this.toImagePoint(midpoint));
  }

  handlePointerUp(event) {
    if (!this.pointers.delete(event.pointerId) || !this.anchor) return;
    if (event.type === "pointerup") this.addCorner(this.toImagePoint(getPosition(event)));
    else this.setSelecting(true);
  }

  // The keyboard moves the image under a crosshair at the centre of the view.
  handleKeyDown(event) {
    const { key, shiftKey } = event;
    const distance = shiftKey ? FINE_PAN_SCREEN_PIXELS : PAN_SCREEN_PIXELS;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROW_DIRECTIONS) this.panBy(ARROW_DIRECTIONS[key].map((sign) => sign * distance));
    else if (key in ZOOM_KEY_STEPS) this.zoomBy(ZOOM_KEY_STEPS[key]);
    else if (this.isSelecting && event.target === this.svg && ["Enter", " "].includes(key)) this.addCorner(this.centre);
    else return;
    event.preventDefault();
  }
}
