"use strict";

const LOADED_AHEAD = 8;
const PAN_STEP = 80; // pixels

/** One image at a time, beside its surroundings. `GridView` has the same public members. */
class SingleView {
  /** One past the last image is the closing screen, where a stray key changes no answer. */
  position = 0;
  showsAround = true;
  #pictures = new Map(); // by file name, those near the position

  constructor(packet, answers, onChange) {
    this.ids = packet.ids;
    this.surrounded = new Set(packet.surrounded);
    this.answers = answers;
    this.onChange = onChange;
    this.element = document.getElementById("single");
    this.image = new Viewer(document.getElementById("image"), packet.usualSide);
    this.around = new Viewer(document.getElementById("around"));
  }

  get place() {
    return this.position < this.ids.length ? `Image ${(this.position + 1).toLocaleString("en")}` : "End";
  }

  /** The images that an answer would go to. One that is not on the screen gets none. */
  get targets() {
    const picture = this.#pictures.get(`${this.ids[this.position]}.png`);
    return picture?.isConnected ? [this.ids[this.position]] : [];
  }

  get whyNoTargets() {
    return "No image was on the screen, so nothing has changed.";
  }

  goTo(position) {
    this.position = clamp(position, 0, this.ids.length);
  }

  turn(step) {
    this.goTo(this.position + step);
  }

  nextUnanswered() {
    const isOpen = (id) => !this.answers.of(id);
    const later = this.ids.findIndex((id, position) => position > this.position && isOpen(id));
    const first = this.position === this.ids.length ? this.ids.findIndex(isOpen) : -1;
    this.goTo([later, first, this.ids.length].find((position) => position >= 0));
  }

  /** Someone who is checking earlier answers goes on in order. */
  afterAnswer(wasAnswered) {
    if (wasAnswered) this.turn(1);
    else this.nextUnanswered();
  }

  arrow(across, down, withShift) {
    if (withShift) this.image.moveBy(-across * PAN_STEP, -down * PAN_STEP);
    else this.turn(across);
  }

  zoom(step) {
    this.image.zoomBy(ZOOM_STEP ** step);
  }

  draw() {
    this.#loadNearby();
    const id = this.ids[this.position];
    const [picture, around] = [`${id}.png`, `${id}-around.jpg`].map((name) => this.#pictures.get(name));
    this.around.frame.hidden = !around;
    this.around.show(around && isLoaded(around) ? around : null);
    this.image.show(picture && isLoaded(picture) ? picture : null);
    document.getElementById("broken").hidden = !picture?.complete || isLoaded(picture);
    document.getElementById("end").hidden = Boolean(id);
  }

  #loadNearby() {
    const coming = this.ids.slice(this.position).filter((id) => !this.answers.of(id));
    const beside = this.ids.slice(Math.max(0, this.position - 2), this.position + 3);
    const near = [...beside, ...coming.slice(0, LOADED_AHEAD)];
    const names = near.map((id) => `${id}.png`);
    if (this.showsAround) names.push(...near.filter((id) => this.surrounded.has(id)).map((id) => `${id}-around.jpg`));
    this.#pictures = new Map([...new Set(names)].map((name) => [name, this.#pictures.get(name) ?? this.#load(name)]));
  }

  #load(name) {
    const picture = pictureOf(name);
    picture.onload = picture.onerror = () => {
      if (name.startsWith(this.ids[this.position])) this.onChange();
    };
    return picture;
  }
}
