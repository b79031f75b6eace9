// A line chart, drawn by uPlot, that follows its element's size and the colour scheme.

import { colorName, make, named, show, swatch } from "./dom.js";
import { compact, score, whole } from "./format.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");
const WHOLE_STEPS = Array.from({ length: 13 }, (_, power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
).flat();

const style = () => getComputedStyle(document.documentElement);
const color = (name) => () => style().getPropertyValue(name);
const tick = (value) => {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(6));
  return size > 0 && (size < 1e-3 || size >= 1e5) ? rounded.toExponential() : String(rounded);
};

/** The exponents of round numbers, from `min` to `max`. */
function logTicks(plot, _, min, max) {
  const room = Math.max(plot.height / 32, 3);
  const stride = Math.ceil((max - min) / room);
  const sparse = 3 * (max - min) > room;
  const digits = sparse ? [1] : max - min > 0.6 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 6, 8];
  const ticks = [];
  for (let power = Math.floor(min); power <= max; power += Math.max(stride, 1))
    ticks.push(...digits.map((digit) => power + Math.log10(digit)));
  const inside = ticks.filter((each) => min <= each && each <= max);
  return inside.length > 1 ? inside : [min, max];
}

function axes(isLogarithmic) {
  const em = Number.parseFloat(style().fontSize);
  const common = {
    stroke: color("--quiet"),
    font: `${Math.round(0.85 * em)}px system-ui, sans-serif`,
    grid: { stroke: color("--line"), width: 1 },
    ticks: { show: false },
    gap: 0.4 * em,
  };
  // Close steps, as of a fit that was joined late, need all their digits.
  const steps = (_, ticks) => {
    const short = ticks.map(compact);
    return new Set(short).size === ticks.length ? short : ticks.map(whole);
  };
  const y = isLogarithmic
    ? {
        splits: logTicks,
        values: (_, ticks) => ticks.map((x) => tick(Number((10 ** x).toPrecision(3)))),
      }
    : { values: (_, ticks) => ticks.map(tick) };
  return [
    { ...common, size: 1.7 * em, space: 4 * em, incrs: WHOLE_STEPS, values: steps },
    { ...common, size: 3.6 * em, space: 2 * em, ...y },
  ];
}

export class Chart {
  #area = make("div.chart");
  #readout = make("div.readout.facts");
  #observer = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
  #unit;
  #plot;
  #layout;
  #curves = [];
  #isZoomed = false;

  /** `unit` is what x counts. Without one, it is a strip without axes, whose y is from 0 to 1. */
  constructor(unit) {
    this.#unit = unit;
    this.element = make("div", this.#area, Boolean(unit) && this.#readout);
    this.#observer.observe(this.#area);
    this.#area.addEventListener("dblclick", () => {
      this.#isZoomed = false;
    });
  }

  /** A curve has a `label`, a `color`, a rising `x`, and `y`. */
  draw(curves, isLogarithmic = false) {
    // uPlot's own logarithmic scale never returns for some tiny values, as of a loss near 0.
    const height = (y) => Math.fround(isLogarithmic ? Math.log10(y) : y);
    const orGap = (y) => (Number.isFinite(y) ? y : null);
    const tables = curves.map(({ x, y }) => [x, y.map(height).map(orGap)]);
    const data = tables.length ? uPlot.join(tables) : [[]];
    const lines = curves.map((each) => [each.label, each.color]);
    const layout = JSON.stringify([lines, isLogarithmic, DARK.matches, style().fontSize]);
    this.#curves = curves;
    if (layout !== this.#layout) {
      this.#layout = layout;
      this.#isZoomed = false;
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(isLogarithmic), data, this.#area);
    } else if (!this.#isZoomed) {
      this.#plot.setData(data);
    }
    this.#readOut(this.#plot);
  }

  remove() {
    this.#observer.disconnect();
    this.#plot?.destroy();
    this.element.remove();
  }

  #size() {
    return { width: this.#area.clientWidth, height: this.#area.clientHeight };
  }

  #options(isLogarithmic) {
    const line = (curve) => ({
      stroke: color(colorName(curve.color)),
      fill: this.#unit ? undefined : () => `${color(colorName(curve.color))()}30`,
      width: 1.5,
      points: { size: 4, fill: color(colorName(curve.color)), show: (plot) => this.#hasDots(plot) },
    });
    const zoom = () => {
      this.#isZoomed = true;
    };
    const padded = (_, min, max) => {
      const margin = Math.max((max - min) / 20, 0.01);
      return [min - margin, max + margin];
    };
    const y = this.#unit ? (isLogarithmic ? { range: padded } : {}) : { range: [0, 1] };
    return {
      ...this.#size(),
      series: [{}, ...this.#curves.map(line)],
      scales: { x: { time: false }, y },
      axes: this.#unit ? axes(isLogarithmic) : [{ show: false }, { show: false }],
      padding: this.#unit ? [10, 18, 0, 0] : [4, 0, 1, 0],
      legend: { show: false },
      cursor: { show: Boolean(this.#unit), y: false },
      hooks: { setCursor: [(plot) => this.#readOut(plot)], setSelect: [zoom] },
    };
  }

  #hasDots(plot) {
    return Boolean(this.#unit) && plot.data[0].length < 12;
  }

  /** The values under the pointer, or else the last ones. */
  #readOut(plot) {
    const x = plot.data[0][plot.cursor.idx];
    const entries = this.#curves.map((curve) => {
      const value = x === undefined ? curve.y.at(-1) : curve.y[curve.x.indexOf(x)];
      return make("span", swatch(curve.color), named(curve.label), ` ${score(value)}`);
    });
    const where = x === undefined ? `by ${this.#unit}` : `${this.#unit} ${whole(x)}`;
    show(this.#readout, entries, make("span", where));
  }
}

/** Cards that each keep their chart from one drawing to the next. */
export class Cards {
  #parent;
  #unit;
  #cards = new Map();

  constructor(parent, unit) {
    this.#parent = parent;
    this.#unit = unit;
  }

  /** An item has a `key`, what goes `above` and `below` its chart, and `curves` unless it has none. */
  draw(items, isLogarithmic) {
    for (const [key, card] of this.#cards) {
      if (items.some((item) => item.key === key)) continue;
      card.chart?.remove();
      card.element.remove();
      this.#cards.delete(key);
    }
    for (const item of items) {
      const card = this.#cards.get(item.key) ?? this.#add(item);
      show(card.element.firstChild, item.above);
      show(card.element.lastChild, item.below);
      card.chart?.draw(item.curves, isLogarithmic);
    }
  }

  #add(item) {
    const chart = item.curves && new Chart(this.#unit);
    const element = make("article.card", make("div"), chart?.element ?? false, make("div"));
    this.#parent.append(element);
    this.#cards.set(item.key, { element, chart });
    return { element, chart };
  }
}
