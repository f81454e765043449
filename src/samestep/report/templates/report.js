const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const named = (fragment) => document.getElementById(decodeURIComponent(fragment.replace(/^#/, "")));

// A link leads into folded parts too, and the grid marks the case that is shown.
function reveal() {
  const target = location.hash && named(location.hash);
  if (!target) return;
  for (let fold = target; (fold = fold.closest("details")); fold = fold.parentElement) fold.open = true;
  const shown = target.closest(".case");
  for (const cell of all(".grid a")) cell.classList.toggle("current", named(cell.hash) === shown);
  target.scrollIntoView();
}
addEventListener("hashchange", reveal);
addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && reveal());
reveal();

const form = document.getElementById("filter");
const cases = all(".case[data-outcome]");
const texts = new Map();

function textOf(each) {
  if (!texts.has(each)) texts.set(each, all("h3, h4, .claim", each).map((part) => part.textContent).join(" ").toLowerCase());
  return texts.get(each);
}

// n=1 must not find n=16, so a word with a value matches whole values only.
function matcher(word) {
  if (!/=./.test(word)) return (text) => text.includes(word);
  return (text) => [...",) "].some((end) => text.includes(word + end));
}

function filter() {
  const [search, outcome, count] = form.elements;
  const tests = search.value.toLowerCase().split(/\s+/).map((word) => word.replace(/,$/, "")).filter(Boolean).map(matcher);
  const isOn = Boolean(tests.length || outcome.value);
  const found = new Set(cases.filter((each) =>
    ["", each.dataset.outcome].includes(outcome.value) && tests.every((test) => test(textOf(each)))));
  for (const each of cases) each.hidden = !found.has(each);
  for (const cell of all(".grid a")) cell.classList.toggle("unmatched", !found.has(named(cell.hash)));
  for (const row of all(".grid tbody tr")) row.hidden = !row.querySelector("a:not(.unmatched)");
  const suites = all(".suite");
  for (const suite of suites) suite.hidden = !suite.querySelector(".case[data-outcome]:not([hidden])");
  for (const suite of suites) suite.open = suites.length === 1 || (isOn && (found.size === 1 || !!suite.querySelector(".grid")));
  for (const notice of all("article[data-runs]")) {
    notice.hidden = !notice.dataset.runs.split(" ").some((run) => found.has(named(`run/${run}`).closest(".case")));
  }
  for (const chapter of all(".chapter")) chapter.hidden = !chapter.querySelector("article:not([hidden])");
  count.value = isOn ? `${found.size} of ${cases.length} cases` : "";
}

if (form) {
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
  // A link to a case that the filter hides clears the filter.
  addEventListener("hashchange", () => {
    if (!named(location.hash)?.closest("[hidden]")) return;
    form.reset();
    filter();
    reveal();
  });
}
