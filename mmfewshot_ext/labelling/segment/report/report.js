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
