// What is chosen on the page, its address, and the controls. All boards have one zoom, and scroll as one.

const READABLE = 34; // pixels a cell
const LARGEST = 72;
const LONGEST_EXTENT = 15e6; // browsers cannot scroll much further
const ZOOM_STEP = 1.3;

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const sheets = await Promise.all(data.sheets.map(Sheet.load));
const boards = sheets.map((sheet, at) => new Board(sheet, document.querySelectorAll("figure")[at]));
const [first] = boards;
const groupName = first.sheet.thread ? "thread" : "bank";
const marks = boards.map(() => ({ chosen: null, held: null, outlined: null }));
const drawnAt = new Map(); // a board that has only followed must not lead, or it would hold back a smooth scroll
let chosen = null, group = null, hoveredCell = null;

function draw() {
  boards.forEach((board, at) => board.draw(marks[at]));
}

const scrollOf = ({ window: view }) => `${view.scrollLeft} ${view.scrollTop}`;

function follow(leader) {
  for (const board of boards) {
    if (board !== leader) board.window.scrollTo(leader.window.scrollLeft, leader.window.scrollTop);
    drawnAt.set(board, scrollOf(board));
  }
  draw();
}

// The point of the window that stays put is the one given, or else the chosen cell, or else the middle.
function zoom(wanted, point) {
  const { window: view, size: former } = first, cell = chosen === null ? -1 : first.sheet.cellOf(chosen);
  const [x, y] = point ?? (cell >= 0 && first.isInSight(cell) ? first.placeOf(cell) : [view.clientWidth / 2, view.clientHeight / 2]);
  const [left, top] = [view.scrollLeft + x, view.scrollTop + y];
  $("size").value = wanted;
  const size = $("size").valueAsNumber;
  for (const board of boards) board.resize(size);
  if (former) view.scrollTo((left * size) / former - x, (top * size) / former - y);
  follow(first);
}

const zoomBy = (factor, point) => zoom(Math[factor > 1 ? "ceil" : "floor"](first.size * factor), point);

// Chooses an element and a thread or bank; each may be null.
function choose(element, wantedGroup) {
  const isOtherGroup = wantedGroup !== group;
  [chosen, group] = [element, wantedGroup];
  boards.forEach((board, at) => {
    const { sheet } = board, cell = chosen === null ? -1 : sheet.cellOf(chosen);
    marks[at].chosen = cell < 0 ? null : sheet.elements[cell];
    if (isOtherGroup) board.drawMap((marks[at].held = group === null ? null : sheet.elementsOf(group)));
    const count = marks[at].held?.size;
    const holding = group === null ? [] : [`${groupName} ${group} holds ${count} element${count === 1 ? "" : "s"}`];
    board.facts.textContent = [...holding, ...(chosen === null ? [] : sheet.describe(chosen))].join("\n");
    if (cell >= 0 && board === first) board.reveal(cell);
  });
  $("element").value = chosen === null ? "" : first.sheet.index(chosen).join(", ");
  $("group").value = group ?? "";
  $("problem").textContent = "";
  follow(first);
  const keys = Object.entries({ element: $("element").value.replaceAll(" ", ""), [groupName]: $("group").value });
  const link = keys.filter(([, value]) => value).map((pair) => pair.join("=")).join("&");
  if (location.protocol !== "about:") history.replaceState(null, "", `#${link}`); // a notebook's frame has no address
}

function goToElement(text) {
  const element = text.trim() ? first.sheet.elementAt(text) : null, last = first.sheet.index(first.sheet.count - 1);
  if (element === undefined) $("problem").textContent = `There is no element ${text}; the last is ${last.join(", ")}.`;
  else choose(element, group);
}

// To its first element; asked again, to the next.
function goToGroup(text) {
  if (!text.trim()) return choose(chosen, null);
  const wanted = Number(/^\s*[TB]?(\d+)\s*$/i.exec(text)?.[1]);
  const elements = [...new Set(sheets.flatMap((sheet) => [...sheet.elementsOf(wanted)]))];
  if (!elements.length) $("problem").textContent = `There is no ${groupName} ${text} that holds an element.`;
  else choose(elements[wanted === group ? (elements.indexOf(chosen) + 1) % elements.length : 0], wanted);
}

function goToAddress() {
  const keys = new URLSearchParams(location.hash.slice(1));
  choose(keys.has("element") || keys.has(groupName) ? null : data.focus, null);
  if (keys.has(groupName)) goToGroup(keys.get(groupName));
  if (keys.has("element")) goToElement(keys.get("element"));
}

// Chooses the next element in a direction, past any holes. The first press chooses one that is in sight.
function step(down, across) {
  const { rows, columns, elements } = first.sheet, from = chosen === null ? -1 : first.sheet.cellOf(chosen);
  const start = from >= 0 ? from : first.cellAt({ offsetX: 0, offsetY: 0 });
  let [row, column] = [Math.floor(start / columns), start % columns];
  if (from >= 0) [row, column] = [row + down, column + across];
  for (; row >= 0 && row < rows && column >= 0 && column < columns; row += down, column += across) {
    const element = elements[row * columns + column];
    if (element >= 0 && element !== marks[0].chosen) return choose(element, group);
  }
}

function hover(board, event) {
  const cell = event ? board.cellAt(event) : null, tip = $("tip");
  if (cell !== hoveredCell) {
    hoveredCell = cell;
    const element = board.sheet.elements[cell] ?? -Infinity;
    tip.textContent = board.sheet.describe(element).join("\n");
    sheets.forEach((sheet, at) => (marks[at].outlined = element >= 0 ? sheet.elementsOf(sheet.groupOf(element)) : null));
    requestAnimationFrame(draw);
  }
  tip.hidden = !tip.textContent;
  if (tip.hidden) return;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4))}px`;
}

const KEYS = {
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  f: () => zoom(first.fittingSize),
  e: () => $("element").select(),
  t: () => $("group").select(),
  ArrowUp: () => step(-1, 0),
  ArrowDown: () => step(1, 0),
  ArrowLeft: () => step(0, -1),
  ArrowRight: () => step(0, 1),
  Escape: () => {
    choose(null, null);
    first.window.focus();
  },
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Enter" && target === $("group")) return goToGroup(target.value);
  if (key === "Enter" && target === $("element")) {
    goToElement(target.value);
    return $("problem").textContent || first.window.focus();
  }
  if (!Object.hasOwn(KEYS, key) || (target.matches("input") && key !== "Escape")) return;
  event.preventDefault();
  KEYS[key]();
}

for (const board of boards) {
  const { window: view, cells, map } = board;
  view.addEventListener("scroll", () => drawnAt.get(board) === scrollOf(board) || follow(board));
  cells.addEventListener("mousemove", (event) => hover(board, event));
  cells.addEventListener("mouseleave", () => hover(board, null));
  cells.addEventListener("click", (event) => {
    const element = board.sheet.elements[board.cellAt(event)];
    choose(element >= 0 ? element : null, group);
  });
  cells.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // a touchpad's pinch comes as this too
    event.preventDefault();
    zoomBy(1.002 ** -event.deltaY, [event.offsetX, event.offsetY]);
  });
  for (const kind of ["pointerdown", "pointermove"]) map.addEventListener(kind, (event) => event.buttons === 1 && board.panTo(event));
}
for (const [example, meaning] of new Map(sheets.flatMap((sheet) => sheet.key))) {
  const entry = document.createElement("span");
  entry.append(Object.assign(document.createElement("b"), { textContent: example }), ` ${meaning}`);
  $("key").append(entry);
}
$("size").max = Math.min(LARGEST, Math.floor(LONGEST_EXTENT / Math.max(first.sheet.rows, first.sheet.columns)));
$("size").oninput = ({ target }) => zoom(target.value);
$("smaller").onclick = KEYS["-"];
$("larger").onclick = KEYS["+"];
$("fit").onclick = KEYS.f;
document.addEventListener("keydown", onKey);
addEventListener("hashchange", goToAddress);
addEventListener("resize", draw);
zoom(Math.max(READABLE, first.fittingSize));
goToAddress();
document.body.dataset.ready = "true";
