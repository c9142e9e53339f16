// The list of passes: those of one kernel, or those of two sides lined up.

const plural = (count, noun, many = `${noun}s`) => `${count} ${count === 1 ? noun : many}`;
const duration = (seconds) => (seconds >= 1 ? `${seconds.toFixed(2)} s` : `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`);
const addedAndRemoved = (added, removed) => [element("ins", "", `+${added}`), " ", element("del", "", `−${removed}`)];

// Replaces an element's children. If one of its links had the focus, one of the new links gets it.
function refill(parent, ...children) {
  const at = [...parent.querySelectorAll("a, button")].indexOf(document.activeElement);
  parent.replaceChildren(...children);
  if (at >= 0) (parent.querySelector(".current") ?? parent.querySelectorAll("a")[at])?.focus({ preventScroll: true });
}

function counts(step) {
  if (step.skipped) return ["skipped"];
  if (!step.after) return ["failed"];
  if (step.selects) return [`keeps ${step.after.map((listing) => listing.name).join(", ") || "nothing"}`];
  if (!step.rewrites) return step.changed ? [plural(linesOf(step.after).length, "line")] : [];
  const { added, removed } = step.edits;
  return added.length || removed.length ? addedAndRemoved(added.length, removed.length) : ["nesting"];
}

function entryLink(entry, view, flags, sign, facts) {
  const className = classesOf({ current: entry.current, marked: isMarked(entry, view), ...flags });
  const name = element("span", "name", ...withHits(entry.name, entry.steps.length ? view.find : ""));
  const link = linkFrom(view, entry.place, className, element("span", "index", sign), name, ...facts);
  link.title = entry.name;
  link.tabIndex = entry.current ? 0 : -1; // the arrows move in the list, and Tab leaves it
  return link;
}

function drawStep(entry, view, total) {
  const [step = null] = entry.steps, hits = hitsIn(stateAt(view.kernel, step), view.find);
  const facts = [
    ...(hits ? [element("span", "hits", hits)] : []),
    element("span", "counts", ...(step ? counts(step) : [])),
    element("span", "time", step?.seconds == null || step.skipped ? "" : duration(step.seconds)),
  ];
  const against = view.against?.kernel === view.kernel && view.against.step === step;
  const link = entryLink(entry, view, { against, idle: step?.after && !step.changed, failed: step && !step.after }, step?.index ?? "", facts);
  link.dataset.step = stepName(step);
  link.style.setProperty("--depth", step?.depth ?? 0);
  link.style.setProperty("--share", step?.kind === "pass" ? (step.seconds ?? 0) / (total || 1) : 0);
  return link;
}

function drawLinedUp(entry, view) {
  const { row } = entry, first = row === row.comparison.firstDifference;
  const facts = row.steps.map((step) => {
    const told = step ? counts(step) : [entry.steps.length ? "not run" : ""];
    return element("span", classesOf({ counts: true, failed: step && !step.after }), ...(told.length ? told : ["no change"]));
  });
  if (first) facts.push(element("span", "tag", "first difference"));
  return entryLink(entry, view, { first, differs: !row.same }, row.same ? "=" : "≠", facts);
}

function drawHeads({ names }) {
  const heads = names.map((name, side) => Object.assign(element(side ? "ins" : "del", "", name), { title: name }));
  return element("li", "heads", ...heads);
}

function drawSteps(view) {
  const entries = entriesOf(view);
  const passes = (view.kernel?.steps ?? []).filter((step) => step.kind === "pass");
  const total = passes.reduce((sum, step) => sum + (step.depth ? 0 : (step.seconds ?? 0)), 0);
  $("totals").hidden = !entries.length;
  $("totals").textContent = view.both
    ? `different at ${entries.slice(1).filter(({ row }) => !row.same).length} of ${plural(entries.length - 1, "step")}`
    : `${passes.filter((step) => step.changed).length} of ${plural(passes.length, "pass", "passes")} changed · ${duration(total)}`;
  const items = view.both ? [drawHeads(view.kernel.comparison)] : [];
  let folded = [];
  const fold = () => {
    if (!folded.length) return;
    const button = element("button", "", plural(folded.length, "no-op"));
    items.push(element("li", "folded", Object.assign(button, { title: folded.join("\n"), tabIndex: -1 })));
    folded = [];
  };
  for (const entry of entries) {
    if (isListed(entry, view)) {
      fold();
      items.push(element("li", "", view.both ? drawLinedUp(entry, view) : drawStep(entry, view, total)));
    } else {
      folded.push(entry.name);
    }
  }
  fold();
  refill($("steps"), ...items);
}
