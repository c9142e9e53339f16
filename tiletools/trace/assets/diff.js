// Shortest diffs of lines and of words. `matches` is the algorithm of diff.py, so both count the same lines.

function matches(old, now) {
  const pairs = [];
  let head = 0;
  for (; head < Math.min(old.length, now.length) && old[head] === now[head]; head++) pairs.push([head, head]);
  let i = old.length - head, j = now.length - head;
  const places = new Map();
  old.slice(head).forEach((item, bit) => places.set(item, (places.get(item) ?? 0n) | (1n << BigInt(bit))));
  const ones = (1n << BigInt(i)) - 1n;
  const rows = [ones];
  for (const item of now.slice(head)) {
    const row = rows.at(-1), found = row & (places.get(item) ?? 0n);
    rows.push(((row + found) | (row - found)) & ones);
  }
  const tail = [];
  while (i && j) {
    if (old[head + i - 1] === now[head + j - 1]) tail.push([head + --i, head + --j]);
    else if ((rows[j] >> BigInt(i - 1)) & 1n) i--;
    else j--;
  }
  return pairs.concat(tail.reverse());
}

const range = (from, to) => Array.from({ length: to - from }, (_, k) => from + k);

// Calls `changed(removed, added)` for each run that differs, and `same(i, j)` for each pair between them.
function walkDiff(old, now, changed, same = () => {}) {
  let i = 0, j = 0;
  for (const [nextI, nextJ] of [...matches(old, now), [old.length, now.length]]) {
    if (nextI > i || nextJ > j) changed(range(i, nextI), range(j, nextJ));
    if (nextI < old.length) same(nextI, nextJ);
    [i, j] = [nextI + 1, nextJ + 1];
  }
}

const ALIKE = 0.5;
const MOST_PAIRS = 250000;

// Sets each rewritten line beside its new form: the pairs, in order, that have most names in common.
function pairLines(removed, added) {
  if (removed.length === 1 && added.length === 1) return [{ left: removed[0], right: added[0], paired: true }];
  const rows = [];
  let i = 0, j = 0;
  if (removed.length * added.length <= MOST_PAIRS) {
    const names = (line) => new Set(line.key.match(/\w+/g));
    const left = removed.map(names), right = added.map(names);
    const likeness = (a, b) => {
      let shared = 0;
      for (const name of a) shared += b.has(name);
      const score = (2 * shared) / (a.size + b.size || 1);
      return score >= ALIKE ? score : -1;
    };
    const best = Array.from({ length: left.length + 1 }, () => new Float64Array(right.length + 1));
    for (let a = left.length; a--; ) {
      for (let b = right.length; b--; ) {
        best[a][b] = Math.max(best[a + 1][b], best[a][b + 1], best[a + 1][b + 1] + likeness(left[a], right[b]));
      }
    }
    for (let a = 0, b = 0; a < left.length && b < right.length; ) {
      if (best[a][b] === best[a + 1][b + 1] + likeness(left[a], right[b])) {
        rows.push(...zipLines(removed.slice(i, a), added.slice(j, b)), { left: removed[a], right: added[b], paired: true });
        [i, j] = [++a, ++b];
      } else if (best[a][b] === best[a + 1][b]) a++;
      else b++;
    }
  }
  return rows.concat(zipLines(removed.slice(i), added.slice(j)));
}

function zipLines(left, right) {
  return Array.from({ length: Math.max(left.length, right.length) }, (_, k) => ({ left: left[k], right: right[k] }));
}

const looseKey = (line) => line.key.replace(/T\.target\(\{.*?\}\)/g, "T.target()").replace(/(?<=\w)(_\d+)+\b/g, "");

// The rows of a side-by-side diff. Indentation is no change.
function diffRows(old, now, loose) {
  const key = loose ? looseKey : (line) => line.key;
  let rows = [];
  walkDiff(
    old.map(key),
    now.map(key),
    (removed, added) => (rows = rows.concat(pairLines(removed.map((i) => old[i]), added.map((j) => now[j])))),
    (i, j) => rows.push({ left: old[i], right: now[j], same: true }),
  );
  return rows;
}

// The spans of each of two lines that the other lacks.
function changedWords(one, other) {
  const words = [one, other].map((text) => [...text.matchAll(/\w+|\s+|./gs)]);
  const spans = [[], []];
  walkDiff(...words.map((side) => side.map((word) => word[0])), (...runs) =>
    runs.forEach((run, side) => {
      const first = words[side][run[0]], last = words[side][run.at(-1)];
      if (first) spans[side].push([first.index, last.index + last[0].length]);
    }),
  );
  return spans;
}
