// The view that is shown, and the controls that change it.

let view = PLAIN_VIEW;
let shownRows = [];
const unfolded = new Set();
const cursors = {};

function show(changes) {
  const former = view;
  draw(moved(view, changes));
  writeAddress(view, former);
}

function showAddress() {
  const { view: next, unknown } = viewAt(location.hash || trace.view);
  draw(next, unknown);
  writeAddress(view);
}

// Draws what differs in the next view. A pane that has nothing new to show stays where it is.
function draw(next, unknown = []) {
  const former = view;
  view = next;
  const differs = (...names) => former === PLAIN_VIEW || names.some((name) => view[name] !== former[name]);
  const hasOtherRows = differs("kernel", "step", "both", "row", "loose") || ["kernel", "step"].some((key) => view.against?.[key] !== former.against?.[key]);
  const isRefolded = hasOtherRows || differs("whole", "only");
  if (hasOtherRows) {
    shownRows = rowsOf(view);
    cursors.diff.put(null);
  }
  if (isRefolded) unfolded.clear();
  drawNotice(unknown);
  drawBars(view, shownRows);
  drawSteps(view);
  $("steps").querySelector(".current")?.scrollIntoView({ block: "nearest" });
  const isSeeking = (view.line && differs("line")) || (view.find && differs("find"));
  const redraw = (id, drawPane, isNew, ...targets) => {
    const top = $(id).scrollTop;
    drawPane(view);
    cursors[id].draw();
    if (isNew) reveal($(id), ...targets);
    else $(id).scrollTop = top;
  };
  const party = ":is(.failed, .other)", change = ":is(.added, .removed)";
  const inDiff = [".hit", `.selected${change}`, ".selected", party + change, party, change];
  if (isRefolded || differs("line", "find")) redraw("diff", () => drawDiff(view, shownRows, unfolded), isRefolded || isSeeking, ...inDiff);
  redraw("source", drawSource, differs("kernel", "file") || (view.line && differs("line")), ".selected", party, ".changed", ".used");
  const hasOtherCode = differs() || codeKernel(view) !== codeKernel(former);
  if (hasOtherCode || differs("line", "find")) redraw("cuda", drawCode, hasOtherCode || isSeeking, ".hit", ".selected", party, "[data-origin]");
}

// Selects the user's line behind a line of a pane, or lets go of it. The line stays unfolded, and where it is on the screen.
function followLine(line) {
  const { origin } = line.dataset, pane = line.closest(".code"), row = line.closest("[data-at]");
  const at = Number(row.dataset.at), top = row.getBoundingClientRect().top;
  cursors[pane.id].put(row, line === row ? 1 : [...row.children].indexOf(line));
  if (!origin) return;
  if (pane === $("diff")) unfolded.add(at);
  const file = pane === $("source") ? view.file : undefined;
  show({ ...(origin === view.line ? { line: null } : atLine(view, origin)), file });
  pane.scrollBy(0, childAt(pane, at).getBoundingClientRect().top - top);
  childAt(pane, at).scrollIntoView({ block: "nearest" });
}

function onClick(event) {
  const link = event.target.closest("a"), line = event.target.closest("[data-origin]");
  if (link && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    const isSecond = event.shiftKey && link.dataset.step;
    show(isSecond ? { against: stateNamed(link.dataset.step, view.kernel) } : viewAt(link.getAttribute("href")).view);
  } else if (event.target.closest(".folded")) {
    show({ all: true });
  } else if (line && getSelection().isCollapsed) {
    followLine(line);
  }
}

function connect() {
  for (const pane of document.querySelectorAll(".code")) cursors[pane.id] = new Cursor(pane);
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", onClick);
  addEventListener("hashchange", showAddress);
  $("kernel").onchange = ({ target: { value } }) => {
    const comparison = value.startsWith(BOTH) && trace.comparisons[value.slice(BOTH.length)];
    if (!comparison) show(inKernel(view, trace.kernels[value] ?? null));
    else show(comparison === view.kernel?.comparison ? onSide(view, null) : atFirstDifference(comparison));
  };
  for (const [id, side] of [["left-side", 0], ["both-sides", null], ["right-side", 1]]) $(id).onclick = () => show(onSide(view, side));
  $("file").onchange = ({ target }) => show({ file: target.value });
  $("code-side").onchange = ({ target }) => show({ codeSide: Number(target.value) });
  $("find").oninput = ({ target }) => show({ find: target.value });
  $("against-kernel").onchange = ({ target }) => {
    const kernel = trace.kernels[target.value];
    show({ against: { kernel, step: kernel.findStep(view.step?.run ?? "input") ?? null } });
  };
  $("against").onchange = ({ target }) => show({ against: target.value ? stateNamed(target.value, view.against?.kernel ?? view.kernel) : null });
  for (const name of SWITCHES) $(name).onchange = toggle(name);
  $("loose").onchange = ({ target }) => show({ loose: target.checked });
  $("unselect").onclick = () => show({ line: null });
  $("theme").onclick = switchTheme;
  $("help").onclick = KEYS["?"];
  $("copy").onclick = () => {
    const lines = linesOf(stateAt(view.kernel, view.step));
    navigator.clipboard.writeText(lines.map((line) => `${" ".repeat(line.indent)}${line.key}\n`).join(""));
  };
  $("splitter").onpointerdown = ({ target, pointerId }) => target.setPointerCapture(pointerId);
  $("splitter").onpointermove = ({ target, pointerId, clientY }) => {
    if (target.hasPointerCapture(pointerId)) $("ends").style.flexBasis = `${innerHeight - clientY}px`;
  };
}

addEventListener("DOMContentLoaded", () => {
  trace = readTrace($("events").textContent);
  $("events").remove();
  document.title = `${trace.script} · tiletools trace`;
  $("script").textContent = trace.script;
  $("script").title = `TileLang ${trace.tilelang}`;
  connect();
  showAddress();
});
