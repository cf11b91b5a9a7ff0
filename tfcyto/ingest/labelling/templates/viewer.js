"use strict";

const ZOOM_STEP = 1.3;
const MOST_FIRST_SCALE = 5; // a small cell that fills the screen is only a blur

function pictureOf(name) {
  return Object.assign(new Image(), { src: `images/${name}`, alt: "" });
}

function isLoaded(picture) {
  return picture.complete && picture.naturalWidth > 0;
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** One picture that can be zoomed and moved with the mouse, the fingers or the keys. */
class Viewer {
  #picture = null;
  #zoom = 1;
  #offset = [0, 0]; // of the picture's middle from the frame's
  #pointers = new Map();

  /** With `usualSide`, pictures of all sizes share one magnification, because a cell's size matters. */
  constructor(frame, usualSide = null) {
    this.frame = frame;
    this.usualSide = usualSide;
    new ResizeObserver(() => this.draw()).observe(frame);
    frame.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), this.#pointOf(event));
    });
    frame.ondblclick = (event) => this.zoomBy(this.#zoom > 1 ? 1 / this.#zoom : 2.5, this.#pointOf(event));
    frame.onpointerdown = (event) => {
      frame.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#pointOf(event));
    };
    frame.onpointermove = (event) => this.#drag(event);
    frame.onlostpointercapture = (event) => this.#pointers.delete(event.pointerId);
  }

  /** The zoom carries over only as far as the whole new picture stays in view. */
  show(picture) {
    if (picture === this.#picture) return;
    this.#picture = picture;
    this.frame.replaceChildren(...(picture ? [picture] : []));
    if (!picture) return;
    const { fitting, first } = this.#scales();
    this.#zoom = Math.min(this.#zoom, fitting / first || 1);
    this.#offset = [0, 0];
    this.draw();
  }

  zoomBy(factor, point = [0, 0]) {
    const zoom = clamp(this.#zoom * factor, 0.2, 12);
    this.#offset = this.#offset.map((each, axis) => point[axis] + ((each - point[axis]) * zoom) / this.#zoom);
    this.#zoom = zoom;
    this.draw();
  }

  moveBy(...steps) {
    this.#offset = this.#offset.map((each, axis) => each + steps[axis]);
    this.draw();
  }

  draw() {
    if (!this.#picture) return;
    const scale = this.#scales().first * this.#zoom;
    const spare = [
      this.#picture.naturalWidth * scale - this.frame.clientWidth,
      this.#picture.naturalHeight * scale - this.frame.clientHeight,
    ].map((length) => Math.max(0, length / 2));
    const [x, y] = (this.#offset = this.#offset.map((each, axis) => clamp(each, -spare[axis], spare[axis])));
    this.#picture.style.transform = `translate(-50%, -50%) translate(${x}px, ${y}px) scale(${scale})`;
  }

  #scales() {
    const { clientWidth: width, clientHeight: height } = this.frame;
    const fitting = Math.min(width / this.#picture.naturalWidth, height / this.#picture.naturalHeight);
    const shared = this.usualSide ? Math.max(Math.min(width, height) / this.usualSide, 1) : Infinity;
    return { fitting, first: Math.min(fitting, shared, MOST_FIRST_SCALE) };
  }

  #pointOf(event) {
    const box = this.frame.getBoundingClientRect();
    return [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
  }

  /** One pointer moves the picture, and two zoom it. */
  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = this.#pointOf(event);
    const other = [...this.#pointers.values()].find((point) => point !== before);
    this.#pointers.set(event.pointerId, now);
    if (other) {
      const distance = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
      this.zoomBy(distance(now) / distance(before), other);
    } else {
      this.moveBy(now[0] - before[0], now[1] - before[1]);
    }
  }
}
