// Charts, in SVG so that they print. Each repeats figures that also stand in a table.

import { runColour, runLetter, svg } from "dom";

const along = (value, { low, high }) => (high === low ? 0.5 : (value - low) / (high - low));
const percent = (value, axis) => `${(100 * along(value, axis)).toFixed(2)}%`;

/** A mean with its interval. */
export const whisker = ({ value, interval }, axis, place) =>
  svg("svg", { class: `whisker ${runColour(place)}`, "aria-hidden": "true" },
    svg("line", { class: "grid", x1: 0, x2: "100%", y1: "50%", y2: "50%" }),
    interval && [
      svg("line", { class: "range", x1: percent(interval[0], axis), x2: percent(interval[1], axis), y1: "50%", y2: "50%" }),
      svg("circle", { class: "mark", cx: percent(value, axis), cy: "50%", r: 5 }),
    ]);

function frame(label, width, height, left, y, ...children) {
  const box = { left, right: width - 24, top: 16, bottom: height - 36 };
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    [[box.top, y.highText], [box.bottom, y.lowText]].map(([at, text]) => [
      svg("line", { class: "grid", x1: box.left - 14, x2: width - 8, y1: at, y2: at }),
      svg("text", { x: box.left - 18, y: at + 4, "text-anchor": "end" }, text),
    ]), children);
  return {
    chart,
    box,
    x: (share) => box.left + share * (box.right - box.left),
    y: (value) => box.bottom - along(value, y) * (box.bottom - box.top),
  };
}

const RADIUS = 10;

/** Move [x, y] places sideways until no mark hides another. They keep their order from the left, and end by `right`. */
function spread(places, right) {
  const sweep = (some, step, start) => some.forEach((place, count) => {
    const done = some.slice(0, count), limit = count ? done.at(-1)[0] : start;
    if ((place[0] - limit) * step < 0) place[0] = limit + (count && step);
    while (done.some(([x, y]) => Math.hypot(x - place[0], y - place[1]) < 2 * RADIUS + 1)) place[0] += step;
  });
  sweep(places, 1, 0);
  sweep(places.toReversed(), -1, right);
  return places;
}

/** Quality against cost, with the best at the top. A point that moves aside has a line to its true place. */
export function priceChart({ of, metric, x: xAxis, y: yAxis, points }, names) {
  const { chart, box, x, y } = frame(`${metric} against ${of}`, 400, 230, 72, yAxis);
  chart.append(
    svg("text", { x: box.left, y: 222, "text-anchor": "middle" }, xAxis.lowText),
    svg("text", { x: x(0.5), y: 222, "text-anchor": "middle" }, of),
    svg("text", { x: box.right + 16, y: 222, "text-anchor": "end" }, xAxis.highText));
  const known = points.filter((point) => point.x !== null).sort((a, b) => a.x - b.x), marks = [];
  const places = spread(known.map((point) => [x(along(point.x, xAxis)), y(point.y)]), box.right);
  for (const [place, point] of known.entries()) {
    const trueX = x(along(point.x, xAxis)), [atX, atY] = places[place];
    chart.append(svg("g", { class: runColour(point.run) },
      svg("line", { class: "range", x1: trueX, x2: trueX, y1: y(point.interval[0]), y2: y(point.interval[1]) }),
      svg("line", { class: "path", x1: trueX, x2: atX, y1: atY, y2: atY })));
    if (point.isPartial) chart.append(svg("text", { x: atX + RADIUS + 1, y: atY + 4 }, "→"));
    marks.push(svg("g", { class: `point ${runColour(point.run)}` },
      svg("title", {}, names[point.run]),
      svg("circle", { class: "mark", cx: atX, cy: atY, r: RADIUS }),
      svg("text", { x: atX, y: atY + 4, "text-anchor": "middle" }, runLetter(point.run))));
  }
  chart.append(...marks);
  return chart;
}

/** One metric from run to run. `points` are { value, text, name, time, written, series, colour, open }, the oldest first. */
export function trendChart(label, points) {
  const sorted = points.toSorted((a, b) => a.value - b.value), lowest = sorted[0], highest = sorted.at(-1);
  const axis = { low: lowest.value, high: highest.value, lowText: lowest.text, highText: highest.text };
  const { chart, box, x, y } = frame(label, 340, 130, 70, axis);
  chart.append(
    svg("text", { x: box.left - 14, y: 120 }, points[0].written),
    svg("text", { x: box.right + 16, y: 120, "text-anchor": "end" }, points.at(-1).written));
  const last = new Map(), times = { low: points[0].time, high: points.at(-1).time };
  points.forEach((point) => {
    const at = [x(along(point.time, times)), y(point.value)], from = last.get(point.series);
    last.set(point.series, at);
    chart.append(svg("g", { class: `point ${runColour(point.colour)}`, onclick: point.open },
      svg("title", {}, `${point.name}, ${point.written}: ${point.text}`),
      from && svg("line", { class: "path", x1: from[0], y1: from[1], x2: at[0], y2: at[1] }),
      svg("circle", { class: "mark", cx: at[0], cy: at[1], r: points.length > 40 ? 2.5 : 4.5 })));
  });
  return chart;
}
