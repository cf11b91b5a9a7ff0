"use strict";

const CELL_SIDES = [90, 120, 160, 210, 280, 380]; // pixels

/** A screenful of images to select and answer together. It never scrolls, so no image is answered unseen. */
class GridView {
  #listed; // the ids that pass the filter, as they were when it was set
  #cursor = 0; // a place in that list
  #cells = new Map(); // by id, those on the screen
  #selected = new Set();
  #size = 2;
  #columns = 1;
  #rows = 1;

  constructor(packet, answers, onChange) {
    this.ids = this.#listed = packet.ids;
    this.usualSide = packet.usualSide;
    this.answers = answers;
    this.onChange = onChange;
    this.element = document.getElementById("grid");
    new ResizeObserver(onChange).observe(this.element);
  }

  get position() {
    return Math.max(0, this.ids.indexOf(this.#listed[this.#cursor]));
  }

  get place() {
    const pages = Math.ceil(this.#listed.length / this.#pageLength) || 1;
    return `Page ${(this.#start / this.#pageLength + 1).toLocaleString("en")} of ${pages.toLocaleString("en")}`;
  }

  get targets() {
    return [...this.#selected];
  }

  get whyNoTargets() {
    return "Select images first: click them, or press Space or R.";
  }

  get isFiltered() {
    return this.#listed !== this.ids;
  }

  get #pageLength() {
    return this.#columns * this.#rows;
  }

  get #start() {
    return this.#cursor - (this.#cursor % this.#pageLength);
  }

  /** Lists only the images with this answer, or all of them for null. */
  filter(answer) {
    this.#listed = answer === null ? this.ids : this.ids.filter((id) => this.answers.of(id) === answer);
    this.#cursor = 0;
    this.selectNone();
  }

  goTo(position) {
    const id = this.ids[Math.min(position, this.ids.length - 1)];
    if (!this.#listed.includes(id)) this.filter(null);
    this.#cursor = this.#listed.indexOf(id);
    this.selectNone();
  }

  turn(step) {
    const start = this.#start + step * this.#pageLength;
    if (start >= 0 && start < this.#listed.length) this.#cursor = start;
  }

  nextUnanswered() {
    const isOpen = (id) => !this.answers.of(id);
    const later = this.#listed.findIndex((id, place) => place > this.#cursor && isOpen(id));
    this.#cursor = [later, this.#listed.findIndex(isOpen), this.#cursor].find((place) => place >= 0);
  }

  afterAnswer() {
    this.selectNone();
  }

  arrow(across, down, withShift) {
    const place = this.#cursor + across + down * this.#columns;
    if (place < 0 || place >= this.#listed.length) return;
    if (withShift) this.#selectUpTo(place);
    this.#cursor = place;
  }

  zoom(step) {
    this.#size = clamp(this.#size + step, 0, CELL_SIDES.length - 1);
  }

  toggle() {
    const id = this.#listed[this.#cursor];
    if (!this.#selected.delete(id)) this.#select([id]);
  }

  selectRest() {
    this.#select([...this.#cells.keys()].filter((id) => !this.answers.of(id)));
  }

  selectNone() {
    this.#selected.clear();
  }

  draw() {
    const { clientWidth, clientHeight, style } = this.element;
    [this.#columns, this.#rows] = [clientWidth, clientHeight].map((length) =>
      Math.max(1, Math.round(length / CELL_SIDES[this.#size])),
    );
    style.gridTemplate = `repeat(${this.#rows}, minmax(0, 1fr)) / repeat(${this.#columns}, minmax(0, 1fr))`;
    const shown = this.#listed.slice(this.#start, this.#start + this.#pageLength);
    if (shown.join() !== [...this.#cells.keys()].join()) {
      this.#cells = new Map(shown.map((id) => [id, this.#cells.get(id) ?? this.#newCell(id)]));
      this.#selected = new Set(shown.filter((id) => this.#selected.has(id)));
      this.element.replaceChildren(...this.#cells.values());
    }
    for (const [id, cell] of this.#cells) {
      const [picture, caption] = cell.children;
      caption.textContent = picture.complete && !isLoaded(picture) ? "Cannot be shown" : this.answers.of(id);
      cell.setAttribute("aria-selected", this.#selected.has(id));
      cell.classList.toggle("cursor", id === this.#listed[this.#cursor]);
    }
  }

  #select(ids) {
    for (const id of ids) {
      if (this.#cells.has(id) && isLoaded(this.#cells.get(id).firstChild)) this.#selected.add(id);
    }
  }

  #selectUpTo(place) {
    this.#select(this.#listed.slice(Math.min(place, this.#cursor), Math.max(place, this.#cursor) + 1));
  }

  #newCell(id) {
    const cell = Object.assign(document.createElement("div"), { className: "cell" });
    const picture = pictureOf(`${id}.png`);
    cell.setAttribute("role", "option");
    cell.append(picture, Object.assign(document.createElement("span"), { dir: "auto", translate: false }));
    picture.onerror = this.onChange;
    picture.onload = () => {
      // A small cell stays smaller than a large one.
      const share = Math.min(1, Math.max(picture.naturalWidth, picture.naturalHeight) / this.usualSide);
      picture.style.width = picture.style.height = `${100 * share}%`;
    };
    cell.onclick = (event) => {
      const place = this.#listed.indexOf(id);
      if (event.shiftKey) this.#selectUpTo(place);
      this.#cursor = place;
      if (!event.shiftKey) this.toggle();
      this.onChange();
    };
    return cell;
  }
}
