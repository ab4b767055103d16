// Appended to report.html: uses the page as a reader would, and leaves what it saw in <output>.
const seen = { errors: [], saved: [] };
const all = (selector) => [...document.querySelectorAll(selector)];
const cells = () =>
  all(".cell").map(({ children: [box, label] }) => [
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

addEventListener("error", (event) => seen.errors.push(event.message));
HTMLAnchorElement.prototype.click = function () {
  seen.saved.push(this.href);
};

addEventListener("load", () => {
  seen.firstScreen = all("header, dd, tr")
    .filter((node) => node.getBoundingClientRect().bottom <= innerHeight)
    .map((node) => node.innerText)
    .join("\n");
  seen.addresses = all("[src], [href]").map((node) => node.src || node.href);
  seen.drawn = cells();
  all("figure").forEach((figure) => choose(figure, {}));
  seen.redrawn = cells();
  seen.captions = all("#matrices .caption").map((node) => node.textContent);

  const [matrices, retention] = ["#matrices", "#retention"].map((id) => all(`${id} figure`)[0]);
  choose(matrices, { variant: "fp16", condition: "contrast:4", k: "1" });
  choose(retention, { variant: "fp16", k: "1" });
  [matrices, retention].forEach((figure) => figure.querySelector("button").click());

  seen.title = document.title;
  document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
});
