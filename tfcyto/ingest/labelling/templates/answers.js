"use strict";

/**
 * The rater's answers: in memory, in the browser's database, and in the files that the rater saves.
 *
 * Each answer has its time, and the later one wins wherever two meet: between tabs, on loading a file, and in
 * `tfcyto label --merge`. So an answer that is taken back stays, as an empty one.
 */
class Answers {
  #given = new Map(); // id → {answer, time}
  #inFile = new Map(); // id → its answer in the most complete file that was saved or loaded
  #clock = 0;
  #database = null;

  /** `onNotKept` is called if the browser refuses to store something. */
  constructor(packet, onNotKept) {
    this.packet = packet;
    this.onNotKept = onNotKept;
  }

  async open() {
    try {
      // All pages that are opened from files may share one storage. An id belongs to one hand-out and rater.
      const request = indexedDB.open(`tfcyto ${this.packet.ids[0]} ${this.packet.rater}`);
      request.onupgradeneeded = () => ["given", "inFile"].forEach((name) => request.result.createObjectStore(name));
      this.#database = await resultOf(request);
      this.#database.onclose = this.onNotKept;
    } catch {
      this.onNotKept();
    }
    await this.refresh();
  }

  /** Takes in what the browser holds, to which another tab may have added. */
  async refresh() {
    try {
      const transaction = this.#database.transaction(["given", "inFile"]);
      const [given, inFile] = await Promise.all([
        resultOf(transaction.objectStore("given").getAll()),
        resultOf(transaction.objectStore("inFile").get("answers")),
      ]);
      for (const { id, answer, time } of given) this.#takeIfLater(id, answer, time);
      this.#inFile = inFile ?? this.#inFile;
    } catch {
      this.onNotKept();
    }
  }

  of(id) {
    return this.#given.get(id)?.answer ?? "";
  }

  /** How many images have each answer, and how many answers differ from those in a file. */
  counts() {
    const byAnswer = new Map(this.packet.choices.map((choice) => [choice, 0]));
    let answered = 0;
    for (const id of this.packet.ids) {
      const answer = this.of(id);
      if (answer) {
        byAnswer.set(answer, byAnswer.get(answer) + 1);
        answered++;
      }
    }
    return { byAnswer, answered, unsaved: this.#missingFrom(this.#inFile) };
  }

  /** Takes pairs of an id and an answer. Returns the pairs that undo them. */
  set(pairs) {
    const before = pairs.map(([id]) => [id, this.of(id)]);
    // The computer's clock may be behind that of the last one.
    const time = Math.max(Date.now(), this.#clock + 1);
    for (const [id, answer] of pairs) this.#takeIfLater(id, answer, time);
    this.#keepGiven(pairs.map(([id]) => id));
    return before;
  }

  /** The text of a file with all answers, which from now on count as saved. */
  async toFile() {
    await this.refresh();
    this.#inFile = new Map([...this.#given].map(([id, { answer }]) => [id, answer]));
    this.#keepInFile();
    const { format, rater } = this.packet;
    return JSON.stringify({ format, rater, answers: Object.fromEntries(this.#given) }, null, 1);
  }

  /** Adds a file's answers, or throws an error that says why not. Returns what it did, and how to undo that. */
  load(text) {
    const outcome = { added: 0, kept: 0, before: [] };
    const taken = [];
    const entries = this.#checked(text);
    for (const [id, { answer, time }] of entries) {
      const mine = this.of(id);
      if (this.#takeIfLater(id, answer, time)) taken.push(id);
      if (this.of(id) !== answer) outcome.kept++;
      else if (answer && !mine) outcome.added++;
      else if (answer !== mine) outcome.before.push([id, mine]);
    }
    // The rater sends back one file, so answers that are spread over two do not count as saved.
    const loaded = new Map(entries.map(([id, { answer }]) => [id, answer]));
    if (this.#missingFrom(loaded) < this.#missingFrom(this.#inFile)) this.#inFile = loaded;
    this.#keepGiven(taken);
    this.#keepInFile();
    return outcome;
  }

  #checked(text) {
    const damaged = new Error("It is damaged, or it is not a file that this page saved.");
    let file;
    try {
      file = JSON.parse(text);
    } catch {
      throw damaged;
    }
    if (file?.format !== this.packet.format || !file.answers) throw damaged;
    if (file.rater !== this.packet.rater) throw new Error(`It holds the answers of another rater, ${file.rater}.`);
    const entries = Object.entries(file.answers);
    const ids = new Set(this.packet.ids);
    if (!entries.every(([id]) => ids.has(id))) {
      throw new Error("It holds answers for other images. Load it in the page that saved it.");
    }
    const allowed = new Set(["", ...this.packet.choices]);
    if (!entries.every(([, each]) => allowed.has(each?.answer) && Number.isSafeInteger(each.time))) throw damaged;
    return entries;
  }

  #missingFrom(file) {
    return this.packet.ids.filter((id) => this.of(id) !== (file.get(id) ?? "")).length;
  }

  #takeIfLater(id, answer, time) {
    if (time <= (this.#given.get(id)?.time ?? -1)) return false;
    this.#given.set(id, { answer, time });
    this.#clock = Math.max(this.#clock, time);
    return true;
  }

  #keepGiven(ids) {
    this.#keep("given", ids.map((id) => [id, { id, ...this.#given.get(id) }]));
  }

  #keepInFile() {
    this.#keep("inFile", [["answers", this.#inFile]]);
  }

  /** A database, because localStorage reaches the disk only after a while, and a crash would lose the last answers. */
  #keep(store, entries) {
    try {
      const transaction = this.#database.transaction(store, "readwrite", { durability: "strict" });
      transaction.onabort = this.onNotKept;
      for (const [key, value] of entries) transaction.objectStore(store).put(value, key);
      transaction.commit();
    } catch {
      this.onNotKept();
    }
  }
}

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
