// A view as the page's address, and the browser's history. docs/trace.md lists the keys.

const SWITCHES = ["whole", "only", "all"];

const stepName = (step) => (step ? String(step.index) : "input");

// The keys that say where a view is. Back returns from a change of these, and not from one of an option.
function placeKeys({ kernel, step, against, both, row, line }) {
  if (both) [kernel, step] = row.steps[0] && !row.steps[1] ? [row.steps[0].kernel, row.steps[0]] : [kernel, row.steps[1]];
  return {
    kernel: kernel?.position,
    pass: kernel && stepName(step),
    sides: both && "both",
    against: against && `${against.kernel.position}.${stepName(against.step)}`,
    line,
  };
}

function linkTo(view) {
  const keys = {
    ...placeKeys(view),
    file: view.file !== usualFile(view) && view.file,
    find: view.find,
    loose: view.loose !== null && Number(view.loose),
    ...Object.fromEntries(SWITCHES.map((name) => [name, view[name] && 1])),
    cuda: SIDES[view.codeSide],
  };
  const given = Object.entries(keys).filter(([, value]) => value || value === 0);
  return `#${new URLSearchParams(given)}`.replaceAll("%3A", ":");
}

// An element that leads from a view to a changed one.
function linkFrom(view, changes, className, ...children) {
  const link = element("a", className, ...children);
  link.setAttribute("href", linkTo(moved(view, changes)));
  return link;
}

const kernelNamed = (name) => trace.kernels.find((kernel) => String(kernel.position) === name || kernel.name === name);

// `19`, `matmul.py:19` or a longer path, as the origin that it stands for.
function lineNamed(text) {
  const [, path, number] = /^(?:(.+):)?(\d+)$/.exec(text) ?? [];
  const fits = (file) => !path || path.endsWith(`/${file}`) || file.endsWith(`/${path}`);
  const files = trace.sources.has(path) ? [path] : [...trace.sources.keys()].filter(fits);
  const origins = number ? files.map((file) => `${file}:${number}`) : [];
  return origins.find((origin) => trace.kernels.some((kernel) => kernel.has(origin))) ?? origins[0];
}

// The kernel for an address that names none: one that has its pass and its line, and of those the one with most to show.
function likelyKernel(pass, line) {
  // A kernel that failed in the frontend has no IR, and the others have nothing to do with it.
  if (trace.failure?.stage === "frontend" && pass === null && (!line || line === failedAt(null))) return null;
  const tests = [(kernel) => kernel.broken, (kernel) => kernel.findings.length, (kernel) => kernel.comparison?.differs];
  const kernels = [...tests.flatMap((test) => trace.kernels.filter(test)), ...trace.kernels];
  const fitting = line ? kernels.filter((kernel) => kernel.has(line) || failedAt(kernel) === line) : kernels;
  const hasPass = (kernel) => pass === null || kernel.findStep(pass) !== undefined;
  return fitting.find(hasPass) ?? kernels.find(hasPass) ?? kernels[0] ?? null;
}

// `PASS`, or `KERNEL.PASS`.
function stateNamed(text, own) {
  const [head, ...rest] = text.split("."), other = rest.length > 0 && kernelNamed(head);
  const kernel = other || own, step = kernel?.findStep(other ? rest.join(".") : text);
  return step === undefined ? undefined : { kernel, step };
}

// The view at an address, and those of its parts that name nothing in this trace.
function viewAt(link) {
  const keys = new URLSearchParams(link.replace(/^#/, "")), unknown = [];
  const read = (key, find) => {
    const found = keys.has(key) ? find(keys.get(key)) : undefined;
    if (keys.has(key) && found === undefined) unknown.push(`${key}=${keys.get(key)}`);
    return found;
  };
  const isOn = (key) => keys.has(key) && keys.get(key) !== "0";
  const line = read("line", lineNamed), named = read("kernel", kernelNamed);
  const kernel = named ?? likelyKernel(keys.get("pass"), line);
  const step = read("pass", (text) => kernel?.findStep(text)), against = read("against", (text) => stateNamed(text, kernel));
  let place = step === undefined ? opening(kernel) : atStep(kernel, step);
  if (against) {
    place.against = against;
  } else if (kernel?.comparison && (keys.get("sides") === "both" || !named)) {
    place = step === undefined ? atFirstDifference(kernel.comparison) : atRow(kernel.comparison.rowOf(step));
  }
  const options = {
    file: read("file", (file) => (trace.sources.has(file) ? file : undefined)),
    find: keys.get("find") ?? "",
    loose: keys.has("loose") ? isOn("loose") : null,
    ...Object.fromEntries(SWITCHES.map((name) => [name, isOn(name)])),
    codeSide: read("cuda", (name) => (SIDES.includes(name) ? SIDES.indexOf(name) : undefined)) ?? null,
  };
  return { view: moved(PLAIN_VIEW, { ...place, ...(line && { line }), ...options }), unknown };
}

// Makes the address that of a view. If it came from another place, Back leads there.
function writeAddress(view, former) {
  if (location.protocol === "about:") return; // a notebook's frame has none
  const hasMoved = former && JSON.stringify(placeKeys(view)) !== JSON.stringify(placeKeys(former));
  history[hasMoved ? "pushState" : "replaceState"](null, "", linkTo(view));
}
