// Draws the charts of a sweep from POINTS, FRONT and SWEPT, and follows the point that is chosen.
const BLUE = "#1f6fb2", GREY = "#9aa5b1", ORANGE = "#e8590c";
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
};
const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
// Plotly reads its labels as HTML, and names come from the user's files.
const plain = (text) => text.replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const label = (point) => point.settings.join(" ") || "The specs as they are";

const AXES = [
  ["modelled area, mm²", (point) => point.area],
  ["modelled energy, pJ", (point) => point.energy],
  ...SWEPT.map((name) => [name, (point) => point.params[name]]),
  ["modelled cycles on the device", (point) => point.device_cycles],
  ["modelled cycles", (point) => point.cycles],
].filter(([, value]) => POINTS.some((point) => value(point) !== null));

function draw(id, traces, xaxis, yaxis, more = {}) {
  const titled = (axis) => ({ ...axis, title: { text: plain(axis.title) }, automargin: true });
  const layout = {
    xaxis: titled(xaxis),
    yaxis: titled(yaxis),
    margin: { t: 30, r: 10, b: 45, l: 60 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    ...more,
  };
  Plotly.react(id, traces, layout, CONFIG);
}

function drawFront(chosen) {
  const [across, up] = ["across", "up"].map((id) => AXES[byId(id).selectedIndex]);
  const dots = (name, points, marker) => ({
    name,
    marker,
    mode: "markers",
    x: points.map(across[1]),
    y: points.map(up[1]),
    customdata: points.map((point) => point.row),
    text: points.map((point) => `${plain(label(point))}<br>${count(point.cycles)} cycles`),
    hoverinfo: "text",
  });
  const axis = ([title, value]) => {
    const values = POINTS.map(value), least = Math.min(...values);
    return { title, type: least > 0 && Math.max(...values) > 20 * least ? "log" : "linear" };
  };
  const traces = [
    dots("beaten", POINTS.filter((point) => !FRONT.has(point.row)), { color: GREY, size: 7 }),
    dots("on the front", POINTS.filter((point) => FRONT.has(point.row)), { color: BLUE, size: 10 }),
    dots("chosen", [chosen], { color: ORANGE, size: 18, symbol: "circle-open", line: { width: 2 } }),
  ];
  draw("front", traces, axis(across), axis(up));
}

function drawRoofline(point) {
  const layers = point.layers.filter((layer) => layer.multiply_adds && layer.cycles);
  // A layer whose tensors all stay on the chip moves nothing, and is drawn as if it moved a byte.
  const intensity = (layer) => layer.multiply_adds / Math.max(layer.nbytes, 1);
  const longest = Math.max(...layers.map((layer) => layer.cycles));
  const traces = [...new Set(layers.map((layer) => layer.unit))].sort().map((unit) => {
    const own = layers.filter((layer) => layer.unit === unit);
    return {
      name: `${plain(unit)} is busiest`,
      mode: "markers",
      marker: { size: own.map((layer) => 7 + 13 * Math.sqrt(layer.cycles / longest)), opacity: 0.65 },
      x: own.map(intensity),
      y: own.map((layer) => layer.multiply_adds / layer.cycles),
      text: own.map((layer) => [
        plain(layer.name),
        `${plain(layer.op)}: ${count(layer.cycles)} cycles`,
        `${count(layer.multiply_adds)} multiply-adds, ${count(layer.nbytes)} bytes`,
      ].join("<br>")),
      hoverinfo: "text",
    };
  });
  const peak = Math.max(0, ...layers.map((layer) => layer.multipliers));
  const moving = point.layers.filter((layer) => layer.moving_cycles);
  const rate = Math.max(0, ...moving.map((layer) => layer.nbytes / layer.moving_cycles));
  if (peak && rate) {
    const all = [peak / rate, ...layers.map(intensity)];
    const x = [Math.min(...all) / 2, peak / rate, Math.max(...all) * 2];
    traces.push({
      name: `roof: ${count(peak)} multipliers, ${rate.toPrecision(3)} bytes a cycle`,
      mode: "lines",
      line: { color: "#323f4b" },
      x,
      y: x.map((each) => Math.min(peak, each * rate)),
      hoverinfo: "skip",
    });
  }
  const axis = (title) => ({ title, type: "log", minorloglabels: "complete" });
  draw("roofline", traces, axis("multiply-adds a byte"), axis("multiply-adds a modelled cycle"));
}

function drawTimeline(point) {
  const { edges, busy, nodes, names } = point.steps;
  const units = Object.keys(busy);
  const trace = {
    type: "heatmap",
    x: edges,
    y: units.map(plain),
    z: Object.values(busy),
    zmin: 0,
    zmax: 100,
    ygap: 4,
    colorscale: [[0, "#f5f7fa"], [1, BLUE]],
    showscale: false,
    text: units.map((unit) => busy[unit].map((share, step) =>
      `${plain(unit)} is ${share}% busy<br>${plain(names[nodes[step]])}`)),
    hoverinfo: "text",
  };
  const yaxis = { title: "", type: "category", autorange: "reversed", fixedrange: true };
  draw("timeline", [trace], { title: "modelled cycles" }, yaxis, { height: 90 + 36 * units.length });
}

let chosen;

function choose(row) {
  chosen = POINTS.find((point) => point.row === row);
  document.querySelector("#chosen h2").textContent = label(chosen);
  byId("figures").textContent = [
    `${count(chosen.cycles)} cycles, of which ${count(chosen.device_cycles)} are on the device`,
    chosen.energy !== null && `${count(chosen.energy)} pJ`,
    chosen.area !== null && `${chosen.area.toPrecision(4)} mm²`,
  ].filter(Boolean).join(" · ");
  byId("bottleneck").textContent = chosen.bottleneck;
  for (const each of document.querySelectorAll("tr[data-row]"))
    each.setAttribute("aria-current", Number(each.dataset.row) === row);
  drawFront(chosen);
  drawRoofline(chosen);
  drawTimeline(chosen);
}

for (const id of ["across", "up"]) {
  byId(id).append(...AXES.map(([name]) => new Option(name)));
  byId(id).onchange = () => drawFront(chosen);
}
byId("up").selectedIndex = AXES.length - 1;
for (const row of document.querySelectorAll("tr[data-row]")) {
  row.onclick = () => {
    choose(Number(row.dataset.row));
    byId("chosen").scrollIntoView({ block: "nearest" });
  };
  row.onkeydown = (event) => event.key === "Enter" && row.click();
}
const front = POINTS.filter((point) => FRONT.has(point.row));
choose(front.reduce((best, point) => (point.cycles < best.cycles ? point : best)).row);
byId("front").on("plotly_click", (event) => choose(event.points[0].customdata));
