// The three panes of code: the diff, the source and the CUDA. Each child of a pane has its number in `data-at`.

const CONTEXT = 3;

function numbered(node, at) {
  node.dataset.at = at;
  return node;
}

// The class of each of the user's lines that a finding is about.
function partyClasses(kernel) {
  const parties = (kernel?.findings ?? []).map(partiesOf);
  const pairs = parties.filter(([own, other]) => other && other !== own).reverse(); // the root cause has the last word
  const classes = new Map([...parties.map(([own]) => [own, "failed"]), ...pairs.flatMap(([own, other]) => [[own, "failed"], [other, "other"]])]);
  classes.delete(null);
  return classes;
}

// Gives the classes that set a line of a kernel's IR or code apart.
function highlighter(kernel, followed) {
  const parties = partyClasses(kernel);
  return (line) => [followed?.test(line) && "selected", parties.get(line.origin)].filter(Boolean).join(" ");
}

// The rows to show: a diff, or one state alone where a diff would say nothing.
function rowsOf(view) {
  const [old, now] = columnsOf(view).map((column) => linesOf(column.state));
  if (!now) return old.map((line) => ({ right: line, same: true, alone: true }));
  const rows = diffRows(old, now, isLoose(view));
  const isEmpty = () => rows.every((row) => row.same);
  // Where nothing else differs, a statement has moved into or out of a block, or uses another variable of that name.
  if (isEmpty()) for (const row of rows) row.same = row.left.indent === row.right.indent;
  return isEmpty() && view.both && !view.row.same ? diffRows(old, now, false) : rows;
}

// `unfolded` has the numbers of the rows that the user has opened, and gets those that are opened from now on.
function drawDiff(view, rows, unfolded) {
  const columns = columnsOf(view);
  const marks = [columns[0], columns.at(-1)].map(({ kernel }) => highlighter(kernel, kernel?.follow(view.line)));
  const has = (row, test) => [row.left, row.right].some((line, side) => line && test(line, marks[side](line)));
  const drawRow = (at) => {
    const { left, right, same, paired, alone } = rows[at];
    const words = paired ? changedWords(left.key, right.key) : [];
    const sides = [[left, "removed"], [right, "added"]].map(([line, change], side) => {
      if (!line) return element("div", "line absent");
      return drawLine(line, { className: `${same ? "" : change} ${marks[side](line)}`, find: view.find, words: words[side] });
    });
    return numbered(alone ? sides[1] : element("div", "row", ...sides), at);
  };
  const only = view.only && view.line;
  const shown = rows.map((row, at) => {
    if (unfolded.has(at)) return true;
    if (only) return has(row, (_, mark) => mark.includes("selected"));
    return Boolean(view.whole || row.alone || has(row, (line, mark) => mark || holds(view.find)(line)));
  });
  rows.forEach((row, at) => row.same || only || shown.fill(true, Math.max(at - CONTEXT, 0), at + CONTEXT + 1));
  const drawn = document.createDocumentFragment();
  for (let at = 0; at < rows.length; ) {
    const end = shown[at] ? at + 1 : (shown.indexOf(true, at) + 1 || rows.length + 1) - 1;
    const run = range(at, end);
    if (shown[at] || (run.length < 3 && !only)) {
      drawn.append(...run.map(drawRow));
    } else {
      const gap = numbered(element("button", "gap", plural(run.length, only ? "other line" : "unchanged line")), at);
      gap.tabIndex = -1;
      gap.onclick = () => {
        for (const each of run) unfolded.add(each);
        $("diff").focus({ preventScroll: true });
        gap.replaceWith(...run.map(drawRow));
      };
      drawn.append(gap);
    }
    at = end;
  }
  $("diff").replaceChildren(drawn);
}

function drawSource(view) {
  const text = (trace.sources.get(view.file) ?? "").replaceAll("\t", "    ");
  const classes = syntaxOf(text, "tir"), kernels = kernelsOf(view);
  const steps = entriesOf(view).find((entry) => entry.current)?.steps ?? [];
  const changed = new Set(steps.flatMap(({ edits }) => [...edits.added, ...edits.removed]).map((line) => line.origin));
  const related = kernels.flatMap((kernel) => [...kernel.follow(view.line).origins, ...kernel.follow(view.line, kernel.code).origins]);
  const failures = (kernels.length ? kernels : [null]).map((kernel) => [failedAt(kernel), "failed"]);
  const parties = new Map([...kernels.flatMap((kernel) => [...partyClasses(kernel)]), ...failures]);
  const drawn = document.createDocumentFragment();
  let end = -1;
  text.replace(/\n$/, "").split("\n").forEach((whole, index) => {
    const key = whole.trimStart(), origin = `${view.file}:${index + 1}`, selected = origin === view.line;
    end += whole.length + 1;
    const flags = { used: kernels.some((kernel) => kernel.has(origin)), changed: changed.has(origin), selected, related: !selected && related.includes(origin) };
    const line = { key, indent: whole.length - key.length, number: index + 1, origin, source: true };
    const className = `${classesOf(flags)} ${parties.get(origin) ?? ""}`;
    drawn.append(numbered(drawLine(line, { className, find: view.find, classes: classes.slice(end - key.length, end) }), index));
  });
  $("source").replaceChildren(drawn);
}

// The kernel whose CUDA is shown: of two sides the right one, unless it has none.
function codeKernel({ kernel, both, codeSide }) {
  return both ? kernel.comparison.sides[codeSide ?? Number(Boolean(kernel.code))] : kernel;
}

function drawCode(view) {
  const kernel = codeKernel(view), lines = kernel?.code?.lines ?? [];
  const followed = kernel?.follow(view.line, kernel.code), mark = highlighter(kernel, followed);
  const drawn = document.createDocumentFragment();
  lines.forEach((line, at) => drawn.append(numbered(drawLine(line, { className: mark(line), find: view.find }), at)));
  $("cuda").replaceChildren(drawn);
  const edited = kernel?.steps.some((step) => step.kind === "edit") && "as you edited it";
  const own = view.line && followed && [`${plural(lines.filter(followed.test).length, "line")} from ${view.line}`, followed.how].filter(Boolean).join(", ");
  $("cuda-note").title = $("cuda-note").textContent = lines.length ? [edited, own].filter(Boolean).join(" · ") : "none was generated";
}

// Scrolls a pane to what the first selector that matches finds: to all of it if that fits, or else to its start.
function reveal(pane, ...selectors) {
  const targets = selectors.map((selector) => [...pane.querySelectorAll(selector)]).find((found) => found.length);
  if (!targets) return pane.scrollTo(0, 0);
  const top = targets[0].offsetTop, spare = pane.clientHeight - (targets.at(-1).offsetTop + targets.at(-1).offsetHeight - top);
  pane.scrollTo(0, top - (spare >= 0 ? spare / 2 : pane.clientHeight / 4));
}

// The child of a pane that has this number, or the fold that hides it.
const childAt = (pane, at) => [...pane.children].findLast((child) => Number(child.dataset.at) <= at);
