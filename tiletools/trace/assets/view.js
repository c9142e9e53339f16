// A view is what the page shows. These functions make views and answer questions about them, and draw nothing.
// A place is the part of a view that says where in the trace it is; `moved` takes a view there.

let trace;

const PLAIN_VIEW = {
  kernel: null,
  step: null, // null is the input
  against: null, // { kernel, step }, in place of the IR before the step
  both: false, // the two sides of the kernel's comparison, at `row`
  row: null,
  line: null,
  file: null,
  find: "",
  loose: null, // by default only between two sides
  whole: false,
  only: false,
  all: false,
  codeSide: null, // of two sides, the one whose CUDA is shown
};

const fileOf = (origin) => origin.slice(0, origin.lastIndexOf(":"));
const originOf = (file, line) => (file && line ? `${file}:${line}` : null);
const partiesOf = (finding) => [originOf(finding.file, finding.line), originOf(finding.other_file, finding.other_line)];
const failureOf = (kernel) => kernel?.failure ?? (kernel?.broken || (kernel && trace.failure?.stage === "frontend") ? null : trace.failure);
const failedAt = (kernel) => originOf(failureOf(kernel)?.file, failureOf(kernel)?.line);
const kernelsOf = ({ both, kernel }) => (both ? kernel.comparison.sides : kernel ? [kernel] : []);
const isLoose = ({ loose, both }) => loose ?? both;
const stateAt = (kernel, step) => (step ? (step.after ?? step.before) : (kernel?.input ?? []));
const hitsIn = (state, find) => (find ? linesOf(state).filter(holds(find)).length : 0);

const atStep = (kernel, step) => ({ kernel, step, against: null, both: false, row: null });
const atRow = (row) => ({ kernel: row.comparison.sides[1], step: row.reached[1], against: null, both: true, row });
const atFirstDifference = (comparison) => atRow(comparison.firstDifference ?? comparison.rows.at(-1));

function moved(view, changes) {
  const next = { ...view, ...changes };
  if (!changes.file && (next.line !== view.line || next.kernel !== view.kernel || !view.file)) next.file = usualFile(next);
  return next;
}

function usualFile({ kernel, line }) {
  const origins = [line, ...(kernel?.findings ?? []).flatMap(partiesOf), linesOf(kernel?.input ?? []).find((each) => each.origin)?.origin];
  return [...origins.filter(Boolean).map(fileOf), ...trace.sources.keys()].find((file) => trace.sources.has(file));
}

// How a kernel first shows: at its failure, at the pass of its finding, or else at the first pass that changed it.
function opening(kernel) {
  const blamed = kernel?.findings.find((finding) => finding.pass);
  const choices = [kernel?.brokenStep, blamed && kernel.findStep(blamed.pass), kernel?.steps.find((step) => step.rewrites), null];
  return { ...atStep(kernel, choices.find((step) => step !== undefined)), line: failedAt(kernel) };
}

// The same pass on one side of a comparison, or with null on both. The row is kept, since a side may lack that pass.
function onSide({ kernel, step, row }, side) {
  const { comparison } = kernel;
  if (row?.comparison !== comparison || row.reached[comparison.sides.indexOf(kernel)] !== step) row = comparison.rowOf(step);
  if (side === null) return atRow(row);
  const other = comparison.sides[side], alike = step?.depth ? other.findStep(step.run) : undefined;
  return alike && comparison.rowOf(alike) === row ? atStep(other, alike) : { ...atStep(other, row.reached[side]), row };
}

// The same pass of another kernel, unless that kernel has something of its own to show.
function inKernel(view, kernel) {
  if (kernel?.comparison && kernel.comparison === view.kernel?.comparison) return onSide(view, kernel.comparison.sides.indexOf(kernel));
  const step = view.kernel && kernel && !kernel.broken && !kernel.findings.length ? kernel.findStep(view.step?.run ?? "input") : undefined;
  return step === undefined ? opening(kernel) : { ...atStep(kernel, step), line: kernel.has(view.line) ? view.line : null };
}

// One of the user's lines, in a kernel that has it.
function atLine(view, line) {
  const isElsewhere = view.kernel && !kernelsOf(view).some((kernel) => kernel.has(line) || failedAt(kernel) === line);
  const kernel = isElsewhere && trace.kernels.find((each) => each.has(line));
  if (!kernel) return { line };
  return { ...(view.both && kernel.comparison ? atFirstDifference(kernel.comparison) : inKernel(view, kernel)), line };
}

// The states that the diff pane shows, as one column or two. The earlier one is on the left.
function columnsOf({ kernel, step, against, both, row }) {
  const column = (each, at) => ({ kernel: each, step: at, state: stateAt(each, at) });
  if (both) return row.comparison.sides.map((each, side) => column(each, row.reached[side]));
  if (!against) return [...(step?.rewrites ? [{ kernel, step, state: step.before, before: true }] : []), column(kernel, step)];
  const earlier = (a, b) => a.kernel.position - b.kernel.position || (a.step?.time ?? -1) - (b.step?.time ?? -1);
  return [column(against.kernel, against.step), column(kernel, step)].sort(earlier);
}

// What the list of passes holds: the input and each step, or the rows of a comparison.
function entriesOf({ kernel, step: current, both, row: currentRow }) {
  if (both) {
    return kernel.comparison.rows.map((row) => ({ name: row.name, row, steps: row.steps.filter(Boolean), place: atRow(row), current: row === currentRow }));
  }
  const entry = (step) => ({ name: step?.name ?? "input", steps: step ? [step] : [], place: atStep(kernel, step), current: step === current });
  return kernel?.steps.length ? [null, ...kernel.steps].map(entry) : [];
}

const changesLine = ({ steps }, line) => Boolean(line) && steps.some((step) => step.touches(step.kernel.follow(line).test));
const isNamed = ({ name, steps }, find) => steps.length > 0 && spansOf(name, find).length > 0;

function changesText({ steps }, find) {
  const generates = (step) => step.changed && !step.rewrites && !step.selects && hitsIn(step.after, find) > 0;
  return steps.some((step) => generates(step) || step.touches(holds(find)));
}

// Whether an entry has changed what is searched for, or else the selected line.
const isMarked = (entry, { line, find }) => (find ? changesText(entry, find) : changesLine(entry, line));

// Whether `n` and `p` stop at it.
const isSought = (entry, view) => isMarked(entry, view) || isNamed(entry, view.find);

function isListed(entry, view) {
  const matters = (step) => step.changed || step.skipped || !step.after || step.kind !== "pass" || step === view.against?.step;
  const isFirst = entry.row && entry.row === entry.row.comparison.firstDifference;
  return view.all || entry.current || isFirst || !entry.steps.length || entry.steps.some(matters) || isSought(entry, view);
}
