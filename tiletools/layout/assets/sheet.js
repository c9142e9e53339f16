// One view of a layout: its tables, and what is said of a cell. An element is known by its row-major number.

const WARP = 32;
const LISTED = 8;
const HOLE = -1;

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const table = new Int32Array(await new Response(stream).arrayBuffer());
  for (let i = 1; i < table.length; i++) table[i] += table[i - 1];
  return table;
}

function listed(lines) {
  return lines.length > LISTED ? [...lines.slice(0, LISTED), `and ${lines.length - LISTED} more`] : lines;
}

function coordinates(number, shape) {
  const index = [];
  for (const extent of [...shape].reverse()) {
    index.unshift(number % extent);
    number = Math.floor(number / extent);
  }
  return index;
}

class Sheet {
  static async load(data) {
    const tables = await Promise.all(Object.entries(data.tables).map(async ([name, text]) => [name, await unpack(text)]));
    return new Sheet(data, Object.fromEntries(tables));
  }

  constructor(data, tables) {
    Object.assign(this, data, tables);
    [this.rows, this.columns] = data.grid;
    this.count = data.shape.reduce((a, b) => a * b, 1);
    this.groups = this.thread ?? this.bank; // what holds an element: threads, or where there are none, a bank
  }

  index(element) {
    return coordinates(element, this.shape);
  }

  // The element that a text such as `25, 11` or `acc[25][11]` names, if there is one.
  elementAt(text) {
    const index = (text.replace(/^[^[(]*[[(]/, "").match(/-?\d+/g) ?? []).map(Number);
    const fits = index.length === this.shape.length && index.every((at, axis) => at >= 0 && at < this.shape[axis]);
    return fits ? index.reduce((number, at, axis) => number * this.shape[axis] + at, 0) : undefined;
  }

  rowName(row) {
    const { shape, form, first, step } = this.rowNames;
    return form.replace("{}", shape.length ? coordinates(row, shape) : first + row * step);
  }

  // The offsets in `thread` and `position` of an element's replicas, one for each thread.
  replicas(element) {
    const found = new Map();
    for (let at = element; at < this.thread.length; at += this.count) if (this.thread[at] >= 0) found.set(this.thread[at], at);
    return [...found.values()].sort((a, b) => this.thread[a] - this.thread[b]);
  }

  // The lowest thread of an element's, or its bank.
  groupOf(element) {
    return this.groups[this.thread ? this.replicas(element)[0] : element];
  }

  // The elements of a thread in the order of its registers, or those of a bank.
  elementsOf(group) {
    const found = [];
    for (let at = this.groups.indexOf(group); at >= 0; at = this.groups.indexOf(group, at + 1)) found.push(at);
    if (this.position) found.sort((a, b) => this.position[a] - this.position[b]);
    return new Set(found.map((at) => at % this.count));
  }

  // The cell that shows an element, or another that lies in the same place; -1 if there is none.
  cellOf(element) {
    const own = this.elements.indexOf(element);
    return own >= 0 || !this.ofOutput ? own : this.elements.findIndex((other) => other >= 0 && this.sharesPlace(other, element));
  }

  sharesPlace(at, element) {
    return this.position[at] === this.position[element] && this.thread?.[at] === this.thread?.[element];
  }

  label(element) {
    if (element < 0) return element === HOLE ? ["×"] : [];
    if (this.ofOutput) return [this.index(element).join(",")];
    if (!this.thread) return [`${this.position[element]}`, `B${this.bank[element]}`];
    const replicas = this.replicas(element);
    if (!replicas.length) return ["×"];
    const threads = `T${this.thread[replicas[0]]}${replicas.length > 1 ? `×${replicas.length}` : ""}`;
    return [threads, ...(this.ofBanks ? [`B${this.bank[element]}`] : this.position ? [`L${this.position[replicas[0]]}`] : [])];
  }

  // An example of each kind of label, with its meaning.
  get key() {
    if (this.ofOutput) return [[this.index(0).join(","), `the element in this ${this.thread ? "register (column) of this thread (row)" : "place of the output"}`]];
    if (!this.thread) return [["7", "position 7"], ["B3", "bank 3"]];
    return [
      ["T5", "thread 5"],
      this.thread.length > this.count && ["T0×2", "two threads hold the element, and the lowest is 0"],
      this.ofBanks ? ["B3", "bank 3"] : this.position && ["L3", "register 3"],
      this.bands > 1 && ["stripes", "threads of several warps"],
    ].filter(Boolean);
  }

  describe(element) {
    if (element < 0) return element === HOLE ? ["hole"] : [];
    const name = (each) => `element [${this.index(each).join(", ")}]`;
    const bank = `bank ${this.bank[element]} (${this.bits}-bit elements${this.thread ? ", row-major tile" : ""})`;
    const holders = !this.thread ? [`position ${this.position[element]}`] : this.replicas(element).map((at) => {
      const thread = this.thread[at];
      const register = this.position ? `, register ${this.position[at]}` : "";
      return `thread ${thread} (warp ${Math.floor(thread / WARP)}, lane ${thread % WARP})${register}`;
    });
    const overlaps = new Set();
    this.position?.forEach((_, at) => {
      if (this.sharesPlace(at, element) && at % this.count !== element) overlaps.add(`overlaps ${name(at % this.count)}`);
    });
    const verdict = this.marked ? [`the layouts ${this.marked[this.cellOf(element)] ? "differ" : "agree"} here`] : [];
    return [name(element), ...listed(holders.length ? holders : ["no thread"]), bank, ...listed([...overlaps]), ...verdict];
  }
}
