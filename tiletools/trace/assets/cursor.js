// The keyboard's place in a pane of code: the number of a row, and in a diff one of its two sides.

class Cursor {
  constructor(pane) {
    Object.assign(this, { pane, at: null, side: 1 });
  }

  get row() {
    return this.at === null ? undefined : childAt(this.pane, this.at);
  }

  // The line or the fold under it.
  get target() {
    const { row } = this;
    if (!row?.matches(".row")) return row;
    return row.children[row.children[this.side].matches(".absent") ? 1 - this.side : this.side];
  }

  isInSight(row) {
    const { scrollTop, clientHeight } = this.pane;
    return row.offsetTop + row.offsetHeight > scrollTop + 1 && row.offsetTop < scrollTop + clientHeight - 1;
  }

  put(row, side = this.side) {
    Object.assign(this, { at: row ? Number(row.dataset.at) : null, side });
    this.draw();
  }

  draw() {
    this.pane.querySelector(".cursor")?.classList.remove("cursor");
    this.target?.classList.add("cursor");
  }

  // Takes the focus. A cursor that is out of sight comes to the selected line, or to the top; the result says if it did.
  enter() {
    this.pane.focus({ preventScroll: true });
    if (this.row && this.isInSight(this.row)) return false;
    const inSight = [...this.pane.children].filter((row) => this.isInSight(row));
    this.put(inSight.find((row) => row.matches(".selected, :has(.selected)")) ?? inSight[0]);
    return true;
  }

  goTo(row, side) {
    this.pane.focus({ preventScroll: true });
    if (!row) return;
    this.put(row, side);
    row.scrollIntoView({ block: "nearest" });
  }

  step(neighbour) {
    if (!this.enter()) this.goTo(this.row[neighbour]);
  }

  turn(side) {
    this.enter();
    this.goTo(this.row, side);
  }

  page(direction) {
    this.pane.scrollBy(0, direction * this.pane.clientHeight * 0.9);
    this.enter();
  }
}
