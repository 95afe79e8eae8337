"""The style and the script of the report, which holds them itself."""

STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { margin: 1.5rem auto; padding: 0 1.5rem; max-width: 100rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; }
h2 { font-size: 1.1rem; margin: 0.8rem 0 0.4rem; }
p { margin: 0.4rem 0; }
i { display: inline-block; width: 0.75em; height: 0.75em; margin-right: 0.3em; border-radius: 2px; }
label { margin-right: 1rem; }
input, select, button { font: inherit; }
.panels { display: flex; flex-wrap: wrap; gap: 1rem; margin-bottom: 1.5rem; }
section { flex: 1 1 24rem; max-height: 28rem; overflow: auto; padding: 0 1rem 0.5rem;
  background: #8881; border-left: 5px solid #888; border-radius: 4px; }
.good { border-color: #2a9d4a; }
.fair { border-color: #e0a000; }
.poor { border-color: #d33; }
.class { margin-left: 1rem; font-weight: 600; }
summary { margin-top: 0.8rem; cursor: pointer; }
table { border-collapse: collapse; overflow-wrap: normal; }
th, td { padding: 0.15rem 1.2rem 0.15rem 0; text-align: right; }
th:first-child, tr > :last-child { text-align: left; }
ol { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1rem;
  padding: 0; list-style: none; }
li img { display: block; width: 100%; height: 16rem; object-fit: contain; background: #8882; }
li h3 { font-size: 1rem; margin: 0.3rem 0 0; }
li p { margin: 0; }
"""

SCRIPT = """
const list = document.getElementById("images");
const search = document.getElementById("find"), order = document.getElementById("order");
const folded = text => text.normalize("NFC").toLowerCase();
const waiting = document.querySelector("template").content;
const cards = [...list.children, ...waiting.children].map((item, place) => ({
  item, place, text: folded(item.textContent), name: item.querySelector("h3").textContent,
  count: Number(item.dataset.count), iou: Number(item.dataset.iou ?? 101),
  uncertainty: Number(item.dataset.uncertainty),
}));
const collator = new Intl.Collator(undefined, {numeric: true});
const orders = {
  given: (a, b) => a.place - b.place,
  name: (a, b) => collator.compare(a.name, b.name),
  count: (a, b) => b.count - a.count,
  uncertainty: (a, b) => b.uncertainty - a.uncertainty,
  iou: (a, b) => a.iou - b.iou,
};
let found = cards, first = 0;
function show() {
  const shown = found.slice(first, first + PAGE), last = first + shown.length;
  list.replaceChildren(...shown.map(card => document.importNode(card.item, true)));
  for (const output of document.querySelectorAll("output"))
    output.textContent = last ? `${first + 1} to ${last} of ${found.length}` : "No image";
  for (const button of document.querySelectorAll("button"))
    button.disabled = button.value < 0 ? first == 0 : last == found.length;
}
search.oninput = order.onchange = () => {
  const wanted = folded(search.value);
  found = cards.filter(card => card.text.includes(wanted)).sort(orders[order.value]);
  first = 0;
  show();
};
for (const button of document.querySelectorAll("button"))
  button.onclick = () => {
    first += button.value * PAGE;
    show();
    search.scrollIntoView();
  };
show();
"""
