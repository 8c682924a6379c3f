
const RING_CELLS = 64;
const MOST_GROWN = 5;
// In the order of a trend's columns, with the share of a cell's width that each fills, so that all can be seen at once.
const MARKS = [["swept", "covered", 1], ["large", "warning", 1], ["hot", "critical", 0.7], ["tombstones", "unknown", 0.5], ["other findings", "passed", 0.3]];

const utc = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16);
const timeText = (seconds) => `${utc(seconds).replace("T", " ")} UTC`;
const numberText = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

function sizeText(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${numberText(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function element(tag, attributes, ...children) {
  const isDrawn = ["svg", "path", "rect", "title"].includes(tag);
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const ticks = (kind, labels) => element("div", { class: `ticks ${kind}` }, ...labels.map((label) => element("span", {}, label)));
const known = (times, values) => times.map((time, at) => [time, values[at]]).filter(([, value]) => value !== null);

function ageText(seconds) {
  const [scale, unit] = [[86400, "d"], [3600, "h"]].find(([each]) => seconds >= 2 * each) ?? [60, "min"];
  return seconds ? `${Math.round(seconds / scale)} ${unit} earlier` : "latest";
}

function cellsPath(columns, width) {
  const runs = columns.flatMap((cells, x) => {
    const bits = [...BigInt(`0x${cells}`).toString(2)].reverse().join("");
    return [...bits.matchAll(/1+/g)].map((run) => `M${x + (1 - width) / 2} ${run.index}h${width}v${run[0].length}h${-width}z`);
  });
  return runs.join("");
}

function ringMap(times, marks) {
  const layers = MARKS.map(([label, tone, width], at) => ({ label, tone, d: cellsPath(marks[at], width) })).filter(({ d }) => d);
  const columns = times.map((time, x) => element("rect", { x, width: 1, height: RING_CELLS }, element("title", {}, timeText(time))));
  const shown = new Set([0, 1, 2, 3].map((third) => times[Math.round((third * (times.length - 1)) / 3)]));
  return element("figure", { class: "map" },
    element("figcaption", {}, element("b", {}, "Token ring over time"), ...layers.map(({ label, tone }) => element("span", { class: `state ${tone}` }, label))),
    ticks("tokens", ["lowest token", "highest"]),
    element("svg", { viewBox: `0 0 ${times.length} ${RING_CELLS}`, preserveAspectRatio: "none", role: "img", "aria-label": "The token ring over time" },
      ...layers.map(({ tone, d }) => element("path", { class: tone, d })), ...columns),
    ticks("", [...shown].map((time) => ageText(times.at(-1) - time))));
}

function sparkline(label, points, show) {
  if (points.length < 2 || points.every(([, value]) => !value)) return [];
  const [[start, first], [end, last]] = [points[0], points.at(-1)];
  const highest = Math.max(...points.map(([, value]) => value));
  const line = points.map(([time, value]) => `${(100 * (time - start)) / (end - start)} ${100 - (100 * value) / highest}`).join(" ");
  return element("figure", { class: "spark" },
    element("figcaption", {}, element("b", {}, label), ` ${show(first)} to ${show(last)}`),
    element("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${label} over time` },
      element("path", { class: "area", d: `M0 100 ${line}V100` }), element("path", { class: "line", d: `M${line}` })),
    ticks("", [timeText(start), timeText(end)]));
}

function drawHistory(table) {
  const trend = packed.trends[table.dataset.name];
  if (!trend) return;
  const [times, disk, partitions, largest, ...marks] = trend;
  const lines = [
    sparkline("On disk", known(times, disk), sizeText),
    sparkline("Partitions", known(times, partitions), (count) => `about ${numberText(count)}`),
    sparkline("Largest partition", known(times, largest), sizeText),
  ];
  table.querySelector(".body").prepend(element("div", { class: "history" }, ringMap(times, marks), element("div", {}, ...lines.flat())));
}

// From the last point at or before the time. The row gives that point's own time, as old points are far apart.
function growthSince(since) {
  const grown = all(".table:not([hidden])").flatMap((table) => {
    const [times, disk] = packed.trends[table.dataset.name] ?? [[], []];
    const points = known(times, disk);
    const [from, to] = [points.findLast(([time]) => time <= since) ?? points[0], points.at(-1)];
    return to?.[1] > from?.[1] ? [{ table, from, to, bytes: to[1] - from[1] }] : [];
  });
  return grown.sort((one, other) => other.bytes - one.bytes).slice(0, MOST_GROWN).map(({ table, from, to, bytes }) =>
    element("div", { class: "change" },
      element("span", { class: "badge info" }, "grew"),
      element("span", {}, element("a", { href: `#${encodeURIComponent(table.id)}` }, table.dataset.name), " ",
        element("small", {}, `+${sizeText(bytes)} on disk, to ${sizeText(to[1])}`)),
      element("small", {}, `since ${timeText(from[0])}`)));
}

function showChanges() {
  const [period, picker] = [byId("period"), byId("since")];
  if (!period) return;
  const [now, first] = [byId("changes").dataset.now, byId("changes").dataset.first].map(Number);
  picker.hidden = Boolean(period.value);
  if (period.value) picker.value = utc(now - period.value);
  const chosen = period.value ? now - period.value : Date.parse(`${picker.value}Z`) / 1000 || first;
  const since = Math.max(chosen, first);
  for (const row of all(".change[data-end]")) row.classList.toggle("elsewhen", !(row.dataset.start <= since && since < row.dataset.end));
  byId("growth").replaceChildren(...growthSince(since));
  const note = document.querySelector(".change.item:not(.elsewhen, [hidden])") ? "Since" : "No finding opened, got worse or was resolved since";
  byId("period-note").textContent = `${note} ${timeText(since)}${chosen < first ? ", when the history begins" : ""}.`
    + (now - since > 30 * 86400 ? " Resolved findings are kept for 30 days." : "");
}
