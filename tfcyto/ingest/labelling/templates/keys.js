"use strict";

/** A key for each choice, or "" when they run out. The last choice is `unclassifiable`. */
function keysFor(choices) {
  const letters = [..."ABCDEFIJKLMOPQTVWXYZ"]; // the others are commands
  const classes = choices.slice(0, -1);
  // A class that is named by a digit has that key. Key 1 for grade 0 would invite mistakes.
  const own = classes.map((name) => name.match(/^\D*(\d)\D*$/)?.[1]);
  const isOwn = (key) => key && own.indexOf(key) === own.lastIndexOf(key);
  const digits = own.some(isOwn) ? [] : [..."123456789"];
  const free = [...digits, ...letters, ...letters.map((letter) => `⇧${letter}`)];
  return [...own.map((key) => (isOwn(key) ? key : (free.shift() ?? ""))), "U"];
}

/** The name of a pressed key, such as "1", "G", "⇧A", "Ctrl+S" or "ArrowLeft", whatever the keyboard's language. */
function keyName(event) {
  let name = event.key;
  const [, digit] = event.code.match(/^Digit(\d)$/) ?? [];
  const [, place] = event.code.match(/^Key([A-Z])$/) ?? [];
  // A French keyboard's row of digits gives other signs, and a Swiss one has + above the 1.
  if (digit && !event.shiftKey) name = digit;
  // A letter of another script counts as the Latin letter in its place.
  const letter = /^[a-z]$/i.test(name) ? name.toUpperCase() : place;
  if (event.ctrlKey || event.metaKey) return `Ctrl+${event.shiftKey ? "⇧" : ""}${letter ?? name}`;
  if (event.altKey) return `Alt+${name}`;
  const isShifted = event.shiftKey && (letter || name.startsWith("Arrow"));
  return (isShifted ? "⇧" : "") + (letter ?? name);
}
