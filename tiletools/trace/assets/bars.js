// What stands round the panes: the pickers, the headings, a comparison's verdict, a failure and findings.

const BOTH = "both:"; // in the picker of kernels, before the number of a comparison

const titleOf = (step) => (step ? `${step.index} ${step.name}` : "input");

function fillPicker(picker, options, value) {
  picker.replaceChildren(...options.map(([optionValue, text]) => new Option(text, optionValue)));
  picker.value = value;
  picker.hidden = options.length < 2;
}

function drawPickers(view) {
  const { kernel, against, both } = view;
  const kernels = trace.kernels.map((each) => [each.position, `${each.position + 1}. ${each.title}${each.broken || each.findings.length ? " ✗" : ""}`]);
  const pairs = trace.comparisons.map(({ sides, names, differs }, at) => {
    const shared = sides[0].label.split(", ").filter((trait) => sides[1].label.split(", ").includes(trait)).join(", ");
    return [BOTH + at, [`${sides[0].name}: ${names.join(differs ? "  ≠  " : "  =  ")}`, shared].filter(Boolean).join(" · ")];
  });
  const chosen = both ? BOTH + trace.comparisons.indexOf(kernel.comparison) : (kernel?.position ?? "");
  fillPicker($("kernel"), [...(kernel ? [] : [["", "kernels that were compiled before"]]), ...pairs, ...kernels], chosen);
  $("kernel").hidden = !kernels.length;
  $("against-pickers").hidden = both;
  fillPicker($("against-kernel"), kernels, (against?.kernel ?? kernel)?.position);
  const states = [null, ...((against?.kernel ?? kernel)?.steps ?? [])].map((step) => [stepName(step), titleOf(step)]);
  fillPicker($("against"), [["", "the IR before it"], ...states], against ? stepName(against.step) : "");
  fillPicker($("file"), [...trace.sources.keys()].map((file) => [file, file]), view.file);
  fillPicker($("code-side"), both ? [...kernel.comparison.names.entries()] : [], kernel?.comparison?.sides.indexOf(codeKernel(view)));
  for (const name of SWITCHES) $(name).checked = view[name];
  $("loose").checked = isLoose(view);
  if ($("find").value !== view.find) $("find").value = view.find;
}

function drawHeadings(view, rows) {
  const { kernel, step, against, both, row } = view, columns = columnsOf(view);
  $("diff-pane").hidden = $("splitter").hidden = !entriesOf(view).length;
  const isSpan = against?.kernel === kernel;
  $("step").textContent = both ? row.name : isSpan ? columns.map((column) => column.step?.index ?? "input").join(" to ") : titleOf(step);
  const [removed, added] = SIDES.map((side) => rows.filter((each) => each[side] && !each.same).length);
  let facts = step ? counts(step) : [""];
  if (against || both) facts = added || removed ? addedAndRemoved(added, removed) : ["no difference"];
  else if (step && !step.after) facts = ["the IR that it was given"];
  $("facts").replaceChildren(...(facts.length ? facts : ["no change"]));
  $("columns").hidden = columns.length < 2;
  $("columns").replaceChildren(...columns.map((column, side) => {
    const isPair = column.kernel?.comparison?.sides.includes(columns[1 - side]?.kernel);
    const owner = columns[0].kernel === columns.at(-1).kernel ? "" : isPair ? column.kernel.comparison.nameOf(column.kernel) : `${column.kernel.position + 1}. ${column.kernel.name}`;
    const when = !column.step ? "" : column.before ? "before " : column.step.after ? "after " : "given to ";
    const isIdle = both && column.step !== row.steps[side];
    const text = `${owner && `${owner}: `}${isIdle ? "not run; as it is " : ""}${when}${titleOf(column.step)}${column.step?.after === null ? ", which failed" : ""}`;
    return Object.assign(element("span", "", text), { title: text });
  }));
}

function drawSearch(view) {
  const { find } = view, entries = find ? entriesOf(view) : [];
  const named = entries.filter((entry) => isNamed(entry, find)).length, changing = entries.filter((entry) => changesText(entry, find)).length;
  const isGiven = kernelsOf(view).some((kernel) => hitsIn(kernel.input, find));
  const parts = [named && `names ${plural(named, "step")}`, changing ? `changed by ${plural(changing, "step")}` : isGiven && "in the input, and changed by no step"];
  $("found").textContent = find && (parts.filter(Boolean).join(" · ") || "no match");
}

function drawSelection(view) {
  const { line } = view;
  $("selection").hidden = !line;
  if (!line) return;
  const touched = entriesOf(view).filter((entry) => changesLine(entry, line));
  const kernel = kernelsOf(view).find((each) => each.has(line)), how = kernel?.follow(line).how;
  const fate = touched.length ? "was changed by" : kernel ? "was changed by no pass" : "gives no IR";
  $("selected").textContent = `${line}${how ? `, ${how},` : ""} ${fate}`;
  refill($("touched"), ...touched.map((entry) => linkFrom(view, entry.place, entry.current ? "current" : "", entry.name)));
}

function drawVerdict(view) {
  const { comparison, unpaired } = view.kernel ?? {};
  document.body.classList.toggle("both", view.both);
  $("comparison").hidden = !comparison && !unpaired;
  $("sides").hidden = !comparison;
  if (unpaired) refill($("verdict"), `Only the ${SIGNS[SIDES.indexOf(unpaired)]} side has this kernel.`);
  if (!comparison) return;
  ["left-side", "right-side"].forEach((id, side) => {
    $(id).title = $(id).textContent = comparison.names[side];
    $(id).ariaPressed = !view.both && view.kernel === comparison.sides[side];
  });
  $("both-sides").ariaPressed = view.both;
  const first = comparison.firstDifference;
  if (!first) return refill($("verdict"), `No real difference in ${plural(comparison.rows.length - 1, "step")}.`);
  const failing = comparison.names.filter((_, side) => first.reached[side] && !first.reached[side].after);
  const cause = failing.length === 1 ? `, which fails on the ${failing[0][0]} side alone` : "";
  const end = comparison.sameCode == null ? "" : ` The CUDA ${comparison.sameCode ? "is the same in the end" : "differs"}.`;
  refill($("verdict"), "First difference: ", linkFrom(view, atRow(first), "", first.name), `${cause}.${end}`);
}

function drawFailure(view) {
  const kernel = kernelsOf(view).find((each) => each.broken) ?? view.kernel;
  const failure = failureOf(kernel), step = kernel?.brokenStep;
  $("failure").hidden = !failure && !kernel?.broken;
  const side = view.both && kernel.broken ? `${kernel.comparison.nameOf(kernel)}: ` : "";
  const linked = (text) => (step ? linkFrom(view, atStep(kernel, step), "", text) : text);
  if (failure) {
    const place = failedAt(kernel) ? `${failedAt(kernel)}: ` : "";
    refill($("failure-head"), `${side}${place}${failure.name || failure.type} in `, linked(failure.pass ? `pass ${failure.pass}` : `stage ${failure.stage}`));
    $("failure-message").textContent = failure.message;
  } else if (kernel?.broken) {
    refill($("failure-head"), `${side}The trace ends `, linked(step ? `${step.after ? "after" : "inside"} ${step.name}` : "before the first pass"));
    $("failure-message").textContent = "The process died there, or is still running.";
  }
}

function drawFindings(view) {
  const findings = view.kernel?.findings ?? [];
  $("findings").hidden = !findings.length;
  refill($("findings"), ...findings.flatMap((finding) => {
    const step = finding.pass ? view.kernel.findStep(finding.pass) : undefined;
    const culprit = step === undefined ? [] : [", ", linkFrom(view, atStep(view.kernel, step), "", step ? `pass ${step.name}` : "the frontend")];
    const [own, other] = partiesOf(finding);
    const parties = [[own, own], [other !== own && other, `other party: ${other}`]].filter(([line]) => line);
    const heading = element("div", "heading", element("strong", "", `${finding.kind} in the simulator; blame: ${finding.blame}`, ...culprit));
    heading.append(...parties.map(([line, text]) => linkFrom(view, { line }, `party ${partyClasses(view.kernel).get(line)}`, text)));
    return [heading, element("pre", "", finding.message)];
  }));
}

function drawNotice(unknown) {
  $("notice").hidden = !unknown.length;
  $("notice").textContent = `This trace has nothing for ${unknown.join(" or ")} in the address.`;
}

function drawBars(view, rows) {
  drawPickers(view);
  drawHeadings(view, rows);
  for (const drawBar of [drawSearch, drawSelection, drawVerdict, drawFailure, drawFindings]) drawBar(view);
}
