// Two compilations of one kernel. compare.py has lined them up and judged them, so the terminal says the same.

const SIDES = ["left", "right"];
const SIGNS = ["−", "+"];

class Comparison {
  constructor(event, sides) {
    Object.assign(this, { event, sides, sameCode: event.same_code, differs: event.differing.length > 0 });
    const traits = sides.map(({ name, arch, label }) => [name, arch, ...label.split(", ")].filter(Boolean));
    this.names = traits.map((own, side) => {
      const apart = own.filter((trait) => !traits[1 - side].includes(trait));
      return `${SIGNS[side]} ${apart.join(", ") || "as it is"}`;
    });
    for (const kernel of sides) kernel.comparison = this;
  }

  // The inputs, then each outermost step that a side ran. `reached` has the last step of each side so far.
  get rows() {
    let reached = [null, null];
    return (this.linedUp ??= this.event.left_steps.map((left, at) => {
      const steps = [left, this.event.right_steps[at]].map((index, side) => this.sides[side].steps[index] ?? null);
      reached = steps.map((step, side) => step ?? reached[side]);
      return { comparison: this, steps, reached, name: (steps[0] ?? steps[1])?.name ?? "input", same: !this.event.differing.includes(at) };
    }));
  }

  get firstDifference() {
    return this.rows.find((row) => !row.same);
  }

  nameOf(kernel) {
    return this.names[this.sides.indexOf(kernel)];
  }

  // The row of a step, or of the one that it runs inside.
  rowOf(step) {
    const side = this.sides.indexOf(step?.kernel);
    return this.rows.findLast((row) => row.steps[side] && row.steps[side].index <= step.index) ?? this.rows[0];
  }
}
