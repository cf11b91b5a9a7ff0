"use strict";

const REMIND_AT = 100; // unsaved answers
const MANY_CHOICES = 9;
const MAX_FILE_BYTES = 100 * 1024 ** 2;

const byId = (id) => document.getElementById(id);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const answers = new Answers(PACKET, () => (byId("not-kept").hidden = false));
const single = new SingleView(PACKET, answers, draw);
const grid = new GridView(PACKET, answers, draw);
const choiceKeys = keysFor(PACKET.choices);
const undoSteps = [];
let view = single;

// What the rater can do

function answer(choice) {
  const ids = view.targets;
  if (!ids.length) return say(view.whyNoTargets);
  const before = answers.set(ids.map((id) => [id, choice]));
  undoSteps.push(before);
  say(`${view === single ? view.place : count(ids.length, "image")}: ${choice || "answer cleared"}`);
  if (choice || view === grid) view.afterAnswer(before.some(([, earlier]) => earlier));
}

function undo() {
  const before = undoSteps.pop();
  if (!before) return say("There is nothing to undo. Go back with ← to change an answer.");
  answers.set(before);
  view.goTo(PACKET.ids.indexOf(before[0][0]));
  say(`Undone for ${count(before.length, "image")}.`);
}

function show(wanted) {
  wanted.goTo(view.position);
  view = wanted;
  byId("app").classList.toggle("in-grid", view === grid);
  view.element.focus();
}

async function save() {
  const text = await answers.toFile();
  const localTime = new Date(Date.now() - new Date().getTimezoneOffset() * 60000).toISOString();
  const stamp = localTime.slice(0, 16).replace("T", "-").replace(":", "");
  const name = `answers-${PACKET.rater.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-")}-${stamp}.json`;
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  // A page cannot tell whether a download was blocked or cancelled.
  say(`Check that ${name} is in your downloads.`);
  draw();
}

async function load(files) {
  await answers.refresh();
  const reports = [];
  for (const file of files) {
    try {
      if (file.size > MAX_FILE_BYTES) throw new Error("It is too large to be a file of answers.");
      const { added, kept, before } = answers.load(await file.text());
      if (before.length) undoSteps.push(before);
      const sentences = [
        `${file.name} added ${count(added, "answer")}.`,
        before.length && `It replaced ${count(before.length, "answer")} with a later one. Undo restores yours.`,
        kept && `For ${count(kept, "image")}, the page has a later answer than the file, and keeps it.`,
      ];
      reports.push(sentences.filter(Boolean).join(" "));
    } catch (error) {
      reports.push(`${file.name} was not loaded, and nothing has changed. ${error.message}`);
    }
  }
  goToFirstUnanswered();
  byId("message-text").textContent = reports.join("\n\n");
  byId("message").showModal();
  draw();
}

function goToFirstUnanswered() {
  const position = PACKET.ids.findIndex((id) => !answers.of(id));
  view.goTo(position < 0 ? PACKET.ids.length : position);
}

/** Each has the id of its button, if there is one, and its keys. Only those that `repeat` follow a held key. */
const COMMANDS = [
  ...PACKET.choices.map((choice, at) => ({ id: `choice-${at}`, keys: [choiceKeys[at]], run: () => answer(choice) })),
  { id: "clear", keys: ["Delete"], run: () => answer("") },
  { id: "undo", keys: ["Backspace", "Ctrl+Z"], run: undo },
  { id: "save", keys: ["Ctrl+S"], run: save },
  { id: "load", keys: ["Ctrl+O"], run: () => byId("file").click() },
  { id: "help", keys: ["H", "?"], run: () => byId("guide").showModal() },
  { id: "show-single", keys: [], run: () => show(single) },
  { id: "show-grid", keys: [], run: () => show(grid) },
  { keys: ["G"], run: () => show(view === grid ? single : grid) },
  { id: "toggle-around", keys: ["S"], run: () => (single.showsAround = !single.showsAround) },
  { id: "next-open", keys: ["N"], run: () => view.nextUnanswered() },
  { id: "back", keys: ["PageUp"], run: () => view.turn(-1), repeat: true },
  { id: "forward", keys: ["PageDown"], run: () => view.turn(1), repeat: true },
  { keys: ["Home"], run: () => view.goTo(0) },
  { id: "smaller", keys: ["-"], run: () => view.zoom(-1), repeat: true },
  { id: "larger", keys: ["+", "="], run: () => view.zoom(1), repeat: true },
  { id: "select-rest", keys: ["R"], run: () => view === grid && grid.selectRest() },
  { keys: [" "], run: () => view === grid && grid.toggle() },
  { keys: ["Escape"], run: () => grid.selectNone() },
  ...Object.entries({ Left: [-1, 0], Right: [1, 0], Up: [0, -1], Down: [0, 1] }).flatMap(([way, steps]) => [
    { keys: [`Arrow${way}`], run: () => view.arrow(...steps, false), repeat: true },
    { keys: [`⇧Arrow${way}`], run: () => view.arrow(...steps, true), repeat: true },
  ]),
];

function onKey(event) {
  if (document.querySelector("dialog[open]")) return;
  const name = keyName(event);
  const isForControl =
    (event.target.matches("button, select") && [" ", "Enter"].includes(name)) ||
    (event.target.matches("select") && name.startsWith("Arrow"));
  if (isForControl) {
    if (event.repeat) event.preventDefault();
    return;
  }
  const command = COMMANDS.find(({ keys }) => keys.includes(name));
  if (!command) return;
  event.preventDefault();
  if (event.repeat && !command.repeat) return;
  command.run();
  draw();
}

// What the rater sees

function say(text) {
  byId("status").textContent = text;
}

function draw() {
  view.draw();
  const { byAnswer, answered, unsaved } = answers.counts();
  const total = PACKET.ids.length;
  const { targets } = view;
  byId("answered").textContent = `${answered.toLocaleString("en")} of ${total.toLocaleString("en")} answered`;
  Object.assign(byId("bar"), { max: total, value: answered });
  byId("unsaved").textContent = unsaved
    ? `${count(unsaved, "answer")} not yet saved to a file`
    : answered ? "All answers are in a file" : "";
  byId("app").classList.toggle("unsaved", unsaved > 0);
  byId("app").classList.toggle("save-now", unsaved >= REMIND_AT || (unsaved > 0 && answered === total));
  byId("place").textContent = view.place;
  byId("undo").disabled = !undoSteps.length;
  byId("show-single").setAttribute("aria-pressed", view === single);
  byId("show-grid").setAttribute("aria-pressed", view === grid);
  byId("toggle-around").setAttribute("aria-pressed", single.showsAround);
  if (!grid.isFiltered) byId("filter").selectedIndex = 0;
  PACKET.choices.forEach((choice, at) => {
    const button = byId(`choice-${at}`);
    button.setAttribute("aria-pressed", targets.length > 0 && targets.every((id) => answers.of(id) === choice));
    button.lastChild.textContent = byAnswer.get(choice) ? byAnswer.get(choice).toLocaleString("en") : "";
  });
  drawClosingScreen(total - answered, unsaved);
}

function drawClosingScreen(open, unsaved) {
  byId("end-headline").textContent = open ? `You have skipped ${count(open, "image")}.` : "Every image has an answer.";
  const toFinish = unsaved
    ? "Now choose “Save to a file”, and send back that file."
    : "Send back the newest file. Thank you.";
  byId("end-advice").textContent = open ? "Choose “Next unanswered” to see what is left." : toFinish;
}

function addChoices() {
  const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  byId("filter").append(new Option("All images"), new Option("Unanswered"));
  PACKET.choices.forEach((choice, at) => {
    const button = Object.assign(element("button", ""), { id: `choice-${at}` });
    if (choiceKeys[at]) button.append(element("kbd", choiceKeys[at]));
    button.append(element("bdi", choice), element("small", ""));
    byId("choices").append(button);
    byId("filter").append(new Option(choice));
  });
  byId("app").classList.toggle("many-choices", PACKET.choices.length > MANY_CHOICES);
}

function listen() {
  document.addEventListener("keydown", onKey);
  for (const { id, keys, run } of COMMANDS.filter((command) => command.id)) {
    byId(id).title = keys[0] ? `Key: ${keys[0]}` : "";
    byId(id).onclick = (event) => {
      // After a click, Space must not press the button again.
      if (event.detail) view.element.focus();
      run();
      draw();
    };
  }
  byId("filter").onchange = ({ target }) => {
    grid.filter([null, "", ...PACKET.choices][target.selectedIndex]);
    grid.element.focus();
    draw();
  };
  byId("file").onchange = ({ target }) => {
    const files = [...target.files];
    target.value = ""; // so that the same file can be chosen again
    if (files.length) load(files);
  };
  window.addEventListener("focus", () => answers.refresh().then(draw));
  window.addEventListener("beforeunload", (event) => {
    if (answers.counts().unsaved) event.preventDefault();
  });
}

async function start() {
  document.title = `Label images: ${PACKET.rater}`;
  byId("rater").textContent = PACKET.rater;
  byId("toggle-around").hidden = !PACKET.surrounded.length;
  byId("centred").hidden = !PACKET.centred;
  addChoices();
  await answers.open();
  goToFirstUnanswered();
  listen();
  byId("not-started").hidden = true;
  byId("app").hidden = false;
  say("Press the key or the button of a class. Press H for help.");
  draw();
}

start();
