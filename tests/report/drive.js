// Appended to report.html: uses the page as a reader would, and tells its parent what it saw.
const seen = { name, errors: [], saved: [] };
const every = (selector) => [...document.querySelectorAll(selector)];
const visible = (selector) => every(selector).filter((node) => !node.closest("[hidden]"));
const cells = () =>
  every(".cell").map(({ children: [box, label] }) => [
    label.textContent,
    label.getAttribute("font-weight"),
    box.getAttribute("fill"),
    Number(box.getAttribute("fill-opacity")),
  ]);

function choose(figure, choices) {
  for (const [name, value] of Object.entries(choices)) {
    figure.querySelector(`select[name=${name}]`).value = value;
  }
  figure.querySelector("select")?.dispatchEvent(new Event("change", { bubbles: true }));
}

function look() {
  seen.width = innerWidth;
  seen.overflow = document.documentElement.scrollWidth - innerWidth;
  seen.firstScreen = every("header, #figures, #summary dd, #summary tr")
    .filter((node) => node.getBoundingClientRect().bottom <= innerHeight)
    .map((node) => node.innerText)
    .join("\n");
  seen.results = every("#summary .checks td:first-child").map((n) => n.getBoundingClientRect().right);
  seen.contents = every("nav a").map((link) => Boolean(document.querySelector(link.hash)));
  seen.addresses = every("[src], [href]:not([href^='#'])").map((node) => node.src || node.href);
  const size = (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
  seen.smallestText = Math.min(...visible("svg:not([display=none]) text").map(size));
}

function useMenus() {
  const caption = () => document.querySelector("#matrices .title").textContent;
  [seen.drawn, seen.captions] = [cells(), [caption()]];
  every("figure").forEach((figure) => choose(figure, {}));
  seen.redrawn = cells();
  seen.captions.push(caption());
  const [matrices, retention] = ["#matrices", "#retention"].map((id) => every(`${id} figure`)[0]);
  choose(matrices, { variant: "fp16", condition: "contrast:4", k: "1" });
  choose(retention, { k: "5" });
  [matrices, retention].forEach((figure) => figure.querySelector("button").click());
  choose(every("#damage figure")[0], { condition: "contrast:4" });
  seen.gallery = visible("#damage .view p")[0].textContent;
}

function findAPoint() {
  choose(every("#potential figure")[0], { points: "each condition" });
  const [view] = visible("#potential .view");
  const panel = view.querySelector(".panel");
  const points = () => panel.querySelectorAll("[data-series] > :not([display=none])").length;
  seen.points = points();
  seen.labels = panel.querySelectorAll(".label").length;
  seen.markers = new Set([...view.querySelectorAll(".legend path")].map((p) => p.outerHTML)).size;
  view.querySelector("input").value = "mixer_l vit_b fog:2";
  view.querySelector("input").dispatchEvent(new Event("input", { bubbles: true }));
  seen.byName = points();
  view.querySelector("select").value = "A+B";
  view.querySelector("input").value = "contrast:4";
  view.querySelector("input").dispatchEvent(new Event("input", { bubbles: true }));
  seen.filtered = points();
  panel.focus();
  document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
  seen.named = view.querySelector(".readout").textContent;
}

function findAClassAndABlank() {
  const search = document.querySelector("#classes input");
  search.value = "class17";
  search.dispatchEvent(new Event("input"));
  seen.classes = visible("#classes tbody tr").map((row) => row.cells[0].textContent);
  choose(every("#heat-map figure")[0], { variant: "fp32" });
  seen.absent = visible("#heat-map .absent").map((note) => note.textContent);
}

addEventListener("error", (event) => seen.errors.push(event.message));
HTMLAnchorElement.prototype.click = function () {
  seen.saved.push(this.href);
};

addEventListener("load", () => {
  try {
    [look, useMenus, findAPoint, findAClassAndABlank].forEach((step) => step());
  } catch (error) {
    seen.errors.push(error.stack);
  }
  seen.title = document.title;
  parent.postMessage(seen, "*");
});
