const form = document.getElementById("filter");
const [search, outcome, count] = form.elements;
const rows = Array.from(document.querySelectorAll("#runs tbody tr"), (row) => {
  const run = document.getElementById(row.querySelector("a").getAttribute("href").slice(1));
  const words = [...row.cells, ...run.querySelectorAll(".variables")].map((part) => part.textContent);
  return { row, text: words.join(" ").toLowerCase() };
});

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { row, text } of rows) {
    row.hidden = !(words.every((word) => text.includes(word)) && ["", row.dataset.outcome].includes(outcome.value));
  }
  count.value = `${rows.filter(({ row }) => !row.hidden).length} of ${rows.length}`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("keydown", (event) => event.key === "Escape" && location.replace("#closed"));
form.hidden = false;
filter();
