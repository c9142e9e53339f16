// What each key does. The list for the user is in page.html.

// Goes to the nearest entry in a direction that passes a test.
function move(direction, wanted) {
  const entries = entriesOf(view), at = entries.findIndex((entry) => entry.current);
  const entry = (direction > 0 ? entries.slice(at + 1) : entries.slice(0, at).reverse()).find((each) => wanted(each, view));
  if (entry) show({ ...entry.place, against: view.against });
  return Boolean(entry);
}

// Goes on to the next entry that is sought, and round to the first.
function nextSought() {
  const first = entriesOf(view).find((entry) => isSought(entry, view));
  if (!move(1, isSought) && first) show(first.place);
}

function turnKernel(by) {
  const next = view.both ? trace.comparisons[trace.comparisons.indexOf(view.kernel.comparison) + by] : trace.kernels[(view.kernel?.position ?? -1) + by];
  if (next) show(view.both ? atFirstDifference(next) : inKernel(view, next));
}

function nextSide() {
  const sides = view.kernel?.comparison?.sides;
  if (sides) show(onSide(view, view.both ? 0 : view.kernel === sides[0] ? 1 : null));
}

function clear() {
  if (document.activeElement === $("find")) $("find").blur();
  getSelection().removeAllRanges();
  for (const cursor of Object.values(cursors)) cursor.put(null);
  show({ line: null, find: "", against: null });
}

const toggle = (name) => () => show({ [name]: !view[name] });

const KEYS = {
  j: () => move(1, isListed),
  k: () => move(-1, isListed),
  n: nextSought,
  p: () => move(-1, isSought),
  "]": () => turnKernel(1),
  "[": () => turnKernel(-1),
  b: nextSide,
  d: () => cursors.diff.enter(),
  s: () => cursors.source.enter(),
  c: () => cursors.cuda.enter(),
  "/": () => $("find").select(),
  e: toggle("whole"),
  E: toggle("whole"),
  o: toggle("only"),
  a: toggle("all"),
  t: switchTheme,
  "?": () => $("keys").showModal(),
  Escape: clear,
};

// These work in the pane that has the focus, or else in the topmost.
const SCROLLING_KEYS = {
  ArrowDown: (cursor) => cursor.step("nextElementSibling"),
  ArrowUp: (cursor) => cursor.step("previousElementSibling"),
  PageDown: (cursor) => cursor.page(1),
  PageUp: (cursor) => cursor.page(-1),
};

const PANE_KEYS = {
  ...SCROLLING_KEYS,
  ArrowLeft: (cursor) => cursor.turn(0),
  ArrowRight: (cursor) => cursor.turn(1),
  Home: (cursor) => cursor.goTo(cursor.pane.firstElementChild),
  End: (cursor) => cursor.goTo(cursor.pane.lastElementChild),
};

function press(cursor) {
  if (cursor.enter()) return;
  if (cursor.target.matches(".gap")) cursor.target.click();
  else followLine(cursor.target);
  cursor.draw();
}

// The keys that work while an element has the focus.
function keysIn(focused, isShifted) {
  if (focused === $("find")) return { ...SCROLLING_KEYS, Enter: isShifted ? KEYS.p : KEYS.n, Escape: clear };
  if (focused.matches("select")) return KEYS;
  if (focused.matches(".code")) return { ...KEYS, ...PANE_KEYS, Enter: press };
  return { ...KEYS, ...PANE_KEYS, ...(focused.closest("#steps") && { ArrowDown: KEYS.j, ArrowUp: KEYS.k }) };
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || $("keys").open) return;
  const keys = keysIn(event.target, event.shiftKey);
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key](cursors[event.target.closest(".code")?.id ?? ($("diff-pane").hidden ? "source" : "diff")]);
}
