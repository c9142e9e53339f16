// The trace, built from the events at the end of the page. A kernel's events are parsed when it is first shown.

class Kernel {
  constructor(head, position) {
    Object.assign(this, { name: head.name, arch: head.arch, label: head.label, position, pending: [] });
    Object.assign(this, { status: "unfinished", failure: null, findings: [], followed: {}, comparison: null, unpaired: null });
    this.title = [head.name, head.arch, head.label].filter(Boolean).join(" · ");
  }

  get steps() {
    return (this.parsed ??= this.parse());
  }

  parse() {
    const keys = [], listings = new Map(), steps = [];
    const state = (numbers) => numbers.map((number) => listings.get(number));
    for (const [time, event] of this.pending.map(parseEvent).filter(Boolean).entries()) {
      if (event.event === "listing") {
        for (const key of event.new) keys.push(key);
        listings.set(event.listing, makeListing(event, keys));
      } else if (event.event === "begin") {
        steps.push(new Step(this, event, state(event.before), time));
      } else {
        steps[event.index].end(event, state(event.after), time);
      }
    }
    return steps;
  }

  get input() {
    return this.steps[0]?.before ?? [];
  }

  get code() {
    return this.steps.findLast((step) => ["codegen", "edit"].includes(step.kind) && step.after)?.after[0];
  }

  get broken() {
    return this.status === "failed" || this.status === "unfinished";
  }

  // Where the compilation failed or the trace ends: the innermost step that was running, else the last.
  get brokenStep() {
    return this.broken ? (this.steps.findLast((step) => !step.after) ?? this.steps.at(-1)) : undefined;
  }

  // The step that a text names, as on the command line: an index, a name, or `Simplify#2`. Null is the input.
  // Of several runs, a name alone means the first that changed something.
  findStep(text) {
    if (text === "input" || text === "frontend") return null;
    if (/^\d+$/.test(text)) return this.steps[Number(text)];
    const [, name, run] = /^(?:\w+\.)*([^#]*)(?:#(\d+))?$/.exec(text) ?? [];
    const named = this.steps.filter((step) => step.name.toLowerCase() === name?.toLowerCase());
    return run ? named[run - 1] : (named.find((step) => step.changed) ?? named[0]);
  }

  // Whether one of the user's lines has a part in it.
  has(origin) {
    return Object.hasOwn(this.followed, origin);
  }

  // The lines that stand for one of the user's in the IR, or in the code, and why. See following.py.
  follow(origin, { followed } = this) {
    const [origins, how] = origin && Object.hasOwn(followed, origin) ? followed[origin] : [origin ? [origin] : [], ""];
    return { origins, how, test: (line) => origins.includes(line.origin) };
  }
}

// `time` orders the states of a kernel: a pass ends after those that run inside it.
class Step {
  constructor(kernel, { index, name, kind, depth }, before, time) {
    Object.assign(this, { kernel, index, name, kind, depth, before, time, after: null, changed: false });
  }

  // Its name with the number of its run, which finds the like step of another kernel.
  get run() {
    return `${this.name}#${this.kernel.steps.filter((step) => step.name === this.name).indexOf(this) + 1}`;
  }

  end({ seconds, skipped }, after, time) {
    Object.assign(this, { seconds, skipped, after, time });
    const kept = after.every((listing) => this.before.includes(listing));
    this.selects = kept && after.length < this.before.length;
    this.changed = !kept || this.selects;
    this.rewrites = !kept && ["pass", "edit"].includes(this.kind);
  }

  // The lines that it removed and added.
  get edits() {
    if (!this.known) {
      const known = (this.known = { removed: [], added: [] });
      const [old, now] = this.rewrites ? [linesOf(this.before), linesOf(this.after)] : [[], []];
      walkDiff(old.map((line) => line.key), now.map((line) => line.key), (removed, added) => {
        for (const i of removed) known.removed.push(old[i]);
        for (const j of added) known.added.push(now[j]);
      });
    }
    return this.known;
  }

  touches(test) {
    return this.edits.removed.some(test) || this.edits.added.some(test);
  }
}

// An origin is the text `file:line`.
function makeListing({ name, language, lines, indents, origins, followed = {} }, keys) {
  const files = Object.entries(origins);
  return {
    name,
    followed,
    lines: lines.map((key, index) => {
      const file = files.find(([, numbers]) => numbers[index]);
      const origin = file ? `${file[0]}:${file[1][index]}` : null;
      return { key: keys[key], indent: indents[index], number: index + 1, origin, language };
    }),
  };
}

const linesOf = (state) => state.flatMap((listing) => listing.lines);

function parseEvent(line) {
  try {
    return JSON.parse(line);
  } catch {
    return null; // the page was read in the middle of a write, or is cut off
  }
}

function readTrace(text) {
  const trace = { script: "", sources: new Map(), kernels: [], comparisons: [], failure: null, view: "" };
  const kernels = new Map();
  for (const line of text.split("\n")) {
    const bulk = /^\{"event":"(?:listing|begin|end)","kernel":"([^"]*)"/.exec(line);
    if (bulk) {
      kernels.get(bulk[1]).pending.push(line);
      continue;
    }
    const event = parseEvent(line), kernel = kernels.get(event?.kernel);
    switch (event?.event) {
      case "trace":
        Object.assign(trace, { script: event.script, tilelang: event.tilelang });
        break;
      case "source":
        trace.sources.set(event.name, event.text);
        break;
      case "kernel":
        kernels.set(event.kernel, new Kernel(event, kernels.size));
        break;
      case "finish":
        kernel.status = event.status;
        break;
      case "failure":
        if (kernel) Object.assign(kernel, { status: "failed", failure: event });
        else trace.failure ??= event;
        break;
      case "followed":
        kernel.followed = event.followed;
        break;
      case "finding":
        kernel?.findings.push(event);
        break;
      case "comparison": {
        const sides = [kernels.get(event.left), kernels.get(event.right)];
        if (sides.every(Boolean)) trace.comparisons.push(new Comparison(event, sides));
        break;
      }
      case "unpaired":
        if (kernel) kernel.unpaired = event.side;
        break;
      case "view":
        trace.view = event.link;
        break;
    }
  }
  trace.kernels = [...kernels.values()];
  return trace;
}
