"use strict";

// Menus for the figures. Every number was formatted in Python, and is only looked up here.
const lookup = JSON.parse(document.getElementById("lookup").textContent);
const texts = new Map(lookup.texts);
const titles = new Map(lookup.titles);
const SVG = "http://www.w3.org/2000/svg";

const all = (root, selector) => [...root.querySelectorAll(selector)];
const show = (node, shown) => node.setAttribute("display", shown ? "inline" : "none");
const wordsOf = (input) => input.value.toLowerCase().split(/[\s,]+/);
const hasAll = (text, words) => words.every((word) => text.toLowerCase().includes(word));

function add(parent, tag, attributes, text = "") {
  const node = parent.appendChild(document.createElementNS(SVG, tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Shades as `_fill` in heat.py does.
function refill(heat, menus) {
  const fullColour = Number(heat.dataset.fullColour);
  const cells = all(heat, ".cell").map((node) => {
    const metrics = texts.get(menus.variant)[node.dataset.condition || menus.condition];
    const subject = lookup.subjects.indexOf(node.dataset.subject || menus.subject);
    const metric = node.dataset.metric.replace("{k}", menus.k);
    const [value = "", change = "", sure = ""] = metrics ? metrics[metric][subject].split("|") : [];
    const text = fullColour ? change : value;
    return { node, text, number: parseFloat(text), sure: fullColour && sure };
  });
  const numbers = cells.map((cell) => cell.number).filter(Number.isFinite);
  const least = fullColour ? 0 : Math.min(...numbers);
  const span = fullColour || Math.max(...numbers) - least || 1;
  for (const { node, text, number, sure } of cells) {
    const shade = (number - least) / span || 0;
    const [box, label] = node.children;
    box.setAttribute("fill", shade < 0 ? "#f0704f" : fullColour ? "#5fa8dc" : "#a3b5ad");
    box.setAttribute("fill-opacity", Math.min(Math.abs(shade), 1).toFixed(2));
    label.setAttribute("font-weight", sure ? 700 : 400);
    label.textContent = text;
  }
  show(heat, cells.some((cell) => cell.text));
}

function redraw(figure) {
  const chosen = all(figure, "select[name]").map((menu) => [menu.name, menu.value]);
  for (const view of all(figure, ".view")) {
    view.hidden = chosen.some(([name, value]) => view.dataset[name] !== value);
  }
  const lacking = figure.querySelector(".lacking");
  if (lacking) lacking.hidden = all(figure, ".view").some((view) => !view.hidden);
  if (!figure.querySelector(".heat")) return;
  const menus = { ...figure.dataset, ...Object.fromEntries(chosen) };
  all(figure, ".heat").forEach((heat) => refill(heat, menus));
  const empty = all(figure, ".heat[display=none] > text").map((title) => title.textContent);
  figure.querySelector(".absent").hidden = !empty.length;
  figure.querySelector(".absent span").textContent = empty.join("; ");
  const measure = lookup.measure ?? `top-${menus.k}`;
  figure.querySelector(".title").textContent =
    `${titles.get(menus.variant)}, ${menus.condition ?? menus.subject}, ${measure}`;
}

// Filters a scatter plot's points, and names the one at the pointer or at the arrow keys.
function explore(filter) {
  const view = filter.parentNode;
  const [series, search, readout] = ["select", "input", ".readout"].map((s) => filter.querySelector(s));
  const pointsOf = (root) => all(root, "[data-series] > :not(.line)");
  const shownIn = (root) => pointsOf(root).filter((p) => p.getAttribute("display") !== "none");
  const place = (point) => point.getAttribute("d").match(/-?[\d.]+/g).slice(0, 2).map(Number);
  const members = new Map(JSON.parse(filter.dataset.letters).map(([member, letter]) => [letter, member]));
  const withNames = (text) => `${text} ${text.split(/[\s+:]/).map((word) => members.get(word)).join(" ")}`;
  let current;

  function name(point) {
    view.querySelector(".ring")?.remove();
    if (!(current = point)) return;
    const [cx, cy] = place(point);
    const ring = { class: "ring", cx, cy, r: 8, fill: "none", stroke: "currentColor" };
    add(point.parentNode.parentNode, "circle", ring);
    readout.textContent = point.textContent;
  }

  filter.addEventListener("input", () => {
    const words = wordsOf(search);
    const inSeries = (node) => !series.value || (node.dataset.of ?? node.parentNode.dataset.series) === series.value;
    const wanted = (node, text) => inSeries(node) && hasAll(withNames(text), words);
    for (const point of pointsOf(view)) show(point, wanted(point, point.textContent));
    for (const label of all(view, ".label")) show(label, wanted(label, label.dataset.name));
    for (const line of all(view, ".line")) show(line, inSeries(line) && !search.value);
    name();
    readout.textContent = `${shownIn(view).length} of ${pointsOf(view).length} points shown.`;
  });

  for (const panel of all(view, ".panel")) {
    panel.setAttribute("tabindex", 0);
    panel.addEventListener("keydown", (event) => {
      const points = shownIn(panel).sort((a, b) => place(a)[0] - place(b)[0]);
      const at = points.indexOf(current);
      const [next, back] = [at + 1, Math.max(at, 0) - 1];
      const moves = { ArrowRight: next, ArrowUp: next, ArrowLeft: back, ArrowDown: back, Home: 0, End: -1 };
      if (!(event.key in moves)) return;
      event.preventDefault();
      name(points.at(moves[event.key] % points.length));
    });
    const nameNearest = (event) => {
      const toPlot = panel.querySelector("g").getScreenCTM().inverse();
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toPlot);
      const away = (point) => Math.hypot(place(point)[0] - x, place(point)[1] - y);
      name(shownIn(panel).map((p) => [away(p), p]).sort((a, b) => a[0] - b[0])[0]?.[1]);
    };
    panel.addEventListener("pointermove", nameNearest);
    panel.addEventListener("pointerdown", nameNearest);
  }
}

// Lays a figure out as sheet.svg.j2 does.
function sheet(view) {
  const every = all(view, ".tiles svg");
  const tiles = every.filter((tile) => tile.getAttribute("display") !== "none");
  const [legend, notes] = [all(view, ".legend span"), all(view, ".key span")];
  const wide = Math.max(...every.map((tile) => tile.viewBox.baseVal.width)) + 20;
  const high = every[0].viewBox.baseVal.height + 12;
  const across = Math.max(Math.floor(lookup.sheetWidth / wide), 1);
  const top = 34 + 18 * Math.ceil(legend.length / 5);
  const bottom = top + high * Math.ceil(tiles.length / across);
  const svg = add(new DocumentFragment(), "svg", {
    viewBox: `-10 0 ${Math.max(lookup.sheetWidth, wide) + 10} ${bottom + 18 * notes.length + 10}`,
    "font-family": "system-ui, sans-serif",
    "font-size": 12,
    color: "#1b1b1b",
    fill: "currentColor",
  });
  const at = (x, y) => add(svg, "g", { transform: `translate(${x} ${y})` });
  add(svg, "rect", { x: -10, width: "100%", height: "100%", fill: "#fff" });
  add(svg, "text", { y: 20, "font-size": 15, "font-weight": 600 }, view.querySelector(".title").textContent);
  legend.forEach((entry, i) => {
    const group = at(6 + (i % 5) * 230, 36 + Math.floor(i / 5) * 18);
    group.append(entry.querySelector("path").cloneNode());
    add(group, "text", { x: 10, y: 4 }, entry.textContent);
  });
  tiles.forEach((tile, i) => at((i % across) * wide, top + Math.floor(i / across) * high).append(tile.cloneNode(true)));
  notes.forEach((note, i) => add(svg, "text", { y: bottom + 18 * (i + 1) }, note.textContent));
  svg.querySelector(".ring")?.remove();
  return svg;
}

function save(figure) {
  const title = all(figure, ".title").find((node) => !node.closest("[hidden]"));
  if (!title) return;
  const link = document.createElement("a");
  const source = new XMLSerializer().serializeToString(sheet(title.parentNode));
  link.href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(source)}`;
  link.download = `${title.textContent.replace(/[^\w.@+]+/g, "-")}.svg`;
  link.click();
}

for (const controls of all(document, ".controls")) controls.hidden = false;
all(document, ".filter").forEach(explore);
document.querySelector("#classes input")?.addEventListener("input", ({ target }) => {
  for (const row of all(document, "#classes tbody tr")) row.hidden = !hasAll(row.cells[0].textContent, wordsOf(target));
});
// The page may have been handed on without its folder of photos.
for (const image of all(document, ".mistakes img")) {
  if (image.complete && !image.naturalWidth) image.remove();
  else image.addEventListener("error", () => image.remove());
}

for (const figure of all(document, "figure")) {
  figure.querySelector("button")?.addEventListener("click", () => save(figure));
  figure.addEventListener("change", () => redraw(figure));
}

addEventListener("beforeprint", () => {
  for (const details of all(document, "details")) details.open = true;
});
