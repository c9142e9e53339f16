// Draws a sheet: the cells that are in sight, so that its size does not matter, their axes, and a small map of it all.

const LABELLED_FROM = 26; // pixels a cell
const MAP_SIDE = 120;
const FADED = 0.25;

const hex = (color) => `#${color.toString(16).padStart(6, "0")}`;

function penFor(canvas, width, height) {
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

// The multiples of a power of two among some rows or columns, at least `room` pixels apart.
function ticks(from, to, size, room) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(room / size))), found = [];
  for (let at = Math.ceil(from / step) * step; at < to; at += step) found.push(at);
  return found;
}

class Board {
  constructor(sheet, figure) {
    this.sheet = sheet;
    this.faded = sheet.marked ? 1 : FADED; // between two layouts, a pale cell would seem to be one on which they agree
    for (const part of ["window", "extent", "cells", "rows", "columns", "map", "sight", "facts"]) this[part] = figure.querySelector(`.${part}`);
    this.rows.style.width = `${sheet.rowName(sheet.rows - 1).length + 1}ch`;
    this.drawMap();
  }

  // The cell size at which all of it is in sight.
  get fittingSize() {
    const { offsetWidth, offsetHeight } = this.window;
    return Math.floor(Math.min((offsetWidth - 2) / this.sheet.columns, (offsetHeight - 2) / this.sheet.rows));
  }

  resize(size) {
    this.size = size;
    Object.assign(this.extent.style, { width: `${this.sheet.columns * size}px`, height: `${this.sheet.rows * size}px` });
  }

  cellAt({ offsetX, offsetY }) {
    const [row, column] = [offsetY + this.window.scrollTop, offsetX + this.window.scrollLeft].map((at) => Math.floor(at / this.size));
    return row * this.sheet.columns + column;
  }

  // The middle of a cell, in pixels from the window's corner.
  placeOf(cell) {
    const { size, sheet: { columns } } = this;
    return [((cell % columns) + 0.5) * size - this.window.scrollLeft, (Math.floor(cell / columns) + 0.5) * size - this.window.scrollTop];
  }

  isInSight(cell) {
    const [x, y] = this.placeOf(cell), half = this.size / 2;
    return x >= half && y >= half && x + half <= this.window.clientWidth && y + half <= this.window.clientHeight;
  }

  // A cell that is out of sight comes to the middle.
  reveal(cell) {
    const [x, y] = this.placeOf(cell);
    if (!this.isInSight(cell)) this.window.scrollBy(x - this.window.clientWidth / 2, y - this.window.clientHeight / 2);
  }

  // `chosen` is an element. `held` are those of the chosen thread or bank, and `outlined` those of the hovered one.
  draw(marks) {
    const { window: { scrollLeft, scrollTop, clientWidth, clientHeight }, sheet: { rows, columns }, size } = this;
    const [width, height] = [Math.min(clientWidth, columns * size), Math.min(clientHeight, rows * size)];
    const pen = penFor(this.cells, width, height);
    pen.translate(-scrollLeft, -scrollTop);
    Object.assign(pen, { font: `${size * 0.3}px monospace`, textAlign: "center", textBaseline: "middle" });
    const [top, bottom] = [Math.floor(scrollTop / size), Math.min(rows, Math.ceil((scrollTop + height) / size))];
    const [left, right] = [Math.floor(scrollLeft / size), Math.min(columns, Math.ceil((scrollLeft + width) / size))];
    const chosen = [];
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const cell = row * columns + column;
        this.drawCell(pen, cell, column * size, row * size, marks);
        if (this.sheet.elements[cell] === marks.chosen) chosen.push([column * size, row * size]);
      }
    }
    pen.globalAlpha = 1;
    for (const [strokeStyle, lineWidth] of [["#fff", 6], ["#d0021b", 3]]) {
      for (const [x, y] of chosen) Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(x, y, size - 1, size - 1);
    }
    const room = 8 * String(columns).length + 6;
    this.drawAxis(this.rows, "top", ticks(top, bottom, size, 16), scrollTop, (row) => this.sheet.rowName(row));
    this.drawAxis(this.columns, "left", ticks(left, right, size, room), scrollLeft, String);
    const share = (part, whole) => `${(100 * part) / (whole * size)}%`;
    Object.assign(this.sight.style, { left: share(scrollLeft, columns), top: share(scrollTop, rows), width: share(width, columns), height: share(height, rows) });
  }

  drawCell(pen, cell, x, y, { held, outlined }) {
    const { sheet, size } = this, side = size >= 8 ? size - 1 : size, element = sheet.elements[cell];
    if (element < HOLE) return;
    pen.globalAlpha = held && !held.has(element) ? this.faded : 1;
    for (let band = 0; band < sheet.bands; band++) {
      pen.fillStyle = hex(sheet.colors[band * sheet.elements.length + cell]);
      pen.fillRect(x, y + (band * side) / sheet.bands, side, side / sheet.bands);
    }
    pen.fillStyle = ((sheet.colors[cell] >> 8) & 255) < 100 ? "#fff" : "#000";
    if (sheet.marked?.[cell] && size >= 8) pen.fillRect(x, y + side * 0.8, side * 0.2, side * 0.2);
    if (size >= LABELLED_FROM) {
      sheet.label(element).forEach((line, number, lines) => {
        pen.fillText(line, x + side / 2, y + side / 2 + (number - (lines.length - 1) / 2) * size * 0.36, side - 2);
      });
    }
    pen.globalAlpha = 1;
    const weight = held?.has(element) ? Math.max(1, size / 12) : Number(Boolean(outlined?.has(element)));
    if (weight) Object.assign(pen, { lineWidth: weight }).strokeRect(x + weight / 2, y + weight / 2, side - weight, side - weight);
  }

  drawAxis(axis, edge, numbers, scrolled, name) {
    axis.replaceChildren(...numbers.map((number) => {
      const tick = Object.assign(document.createElement("span"), { textContent: name(number) });
      const middle = (number + 0.5) * this.size - scrolled;
      tick.style[edge] = `${Math.max(middle, scrolled ? -Infinity : 6)}px`;
      return tick;
    }));
  }

  // With `held`, the cells of those elements are dots on it.
  drawMap(held) {
    const { rows, columns, colors, elements, bands } = this.sheet;
    const [width, height] = [columns, rows].map((side) => Math.round(MAP_SIDE * Math.max(side / Math.max(rows, columns), 0.2)));
    const pen = penFor(this.map, width, height);
    pen.globalAlpha = held ? this.faded : 1;
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const cell = Math.floor((y * rows) / height) * columns + Math.floor((x * columns) / width);
        pen.fillStyle = hex(colors[((y >> 1) % bands) * elements.length + cell]);
        pen.fillRect(x, y, 1, 1);
      }
    }
    if (!held) return;
    Object.assign(pen, { globalAlpha: 1, fillStyle: "#000" });
    const [across, down] = [width / columns, height / rows];
    elements.forEach((element, cell) => {
      if (held.has(element)) pen.fillRect((cell % columns) * across, Math.floor(cell / columns) * down, Math.max(across, 1), Math.max(down, 1));
    });
  }

  // Brings a point of the map to the middle of the window.
  panTo({ offsetX, offsetY }) {
    const { window: view, map } = this;
    view.scrollTo((offsetX / map.clientWidth) * view.scrollWidth - view.clientWidth / 2, (offsetY / map.clientHeight) * view.scrollHeight - view.clientHeight / 2);
  }
}
