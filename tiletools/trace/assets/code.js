// Draws code with syntax colours and marks. Text reaches the page as text nodes only, so markup in it stays text.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const $ = (id) => document.getElementById(id);
const classesOf = (flags) => Object.keys(flags).filter((flag) => flags[flag]).join(" ");

function grammar(comment, string, keywords) {
  const groups = {
    comment,
    string,
    keyword: new RegExp(`\\b(?:${keywords.replaceAll(" ", "|")})\\b`),
    number: /\b\d[\w.]*(?:(?<=e)[+-]\d+f?)?/,
    call: /[A-Za-z_][\w.:]*(?=\()|@[\w.]+/,
    name: /\w+/,
  };
  return new RegExp(Object.entries(groups).map(([name, { source }]) => `(?<${name}>${source})`).join("|"), "g");
}

const GRAMMARS = {
  tir: grammar(
    /#.*/,
    /"""[^]*?"""|'''[^]*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'/,
    "and as assert break class continue def elif else False for from if import in is lambda None not or pass return True while with",
  ),
  cpp: grammar(
    /\/\/.*|\/\*[^]*?\*\/|#\s*[a-z]+.*/,
    /"(?:[^"\\\n]|\\.)*"/,
    "__global__ __restrict__ __shared__ auto bool break char const continue double else extern false float for if int long return short signed static true uint unsigned void while",
  ),
};

// The syntax class of each character of a text.
function syntaxOf(text, language) {
  const classes = new Array(text.length).fill("");
  for (const token of text.matchAll(GRAMMARS[language] ?? GRAMMARS.cpp)) {
    const name = Object.keys(token.groups).find((group) => token.groups[group] !== undefined);
    if (name !== "name") classes.fill(name, token.index, token.index + token[0].length);
  }
  return classes;
}

// A search ignores case unless it has a capital.
function spansOf(text, wanted) {
  const spans = [];
  const searched = wanted === wanted.toLowerCase() ? text.toLowerCase() : text;
  for (let at = wanted ? searched.indexOf(wanted) : -1; at >= 0; at = searched.indexOf(wanted, at + wanted.length)) {
    spans.push([at, at + wanted.length]);
  }
  return spans;
}

const holds = (find) => (line) => spansOf(line.key, find).length > 0;

// A text with the search's matches marked.
function withHits(text, find) {
  const pieces = [];
  let at = 0;
  for (const [from, to] of spansOf(text, find)) {
    pieces.push(text.slice(at, from), element("span", "hit", text.slice(from, to)));
    at = to;
  }
  return [...pieces, text.slice(at)];
}

// One side of a row: the line's number and its text. `classes` has the syntax class of each character of the key.
function drawLine(line, { className = "", words = [], find = "", classes = syntaxOf(line.key, line.language) }) {
  for (const [name, spans] of [["word", words], ["hit", spansOf(line.key, find)]]) {
    for (const [from, to] of spans) for (let at = from; at < to; at++) classes[at] += ` ${name}`;
  }
  const text = element("span", "text");
  text.style.setProperty("--indent", line.language === "tir" && !line.source ? line.indent / 2 : line.indent);
  for (let from = 0, to = 1; from < line.key.length; to++) {
    if (classes[to] === classes[from]) continue;
    const piece = line.key.slice(from, to);
    text.append(classes[from] ? element("span", classes[from], piece) : piece);
    from = to;
  }
  const drawn = element("div", `line ${className}`, element("span", "gutter", line.number), text);
  if (line.origin) drawn.dataset.origin = drawn.title = line.origin;
  return drawn;
}
