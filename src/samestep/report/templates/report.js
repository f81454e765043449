const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const named = (fragment) => document.getElementById(decodeURIComponent(fragment.replace(/^#/, "")));
const caseOf = (run) => named(`case/${run.slice(0, run.lastIndexOf("/"))}`);
const form = document.getElementById("filter");

function build(part) {
  for (const deferred of all(":scope > noscript", part)) deferred.outerHTML = deferred.textContent;
}

// A link leads into parts that are folded, filtered out or not built yet.
function reveal() {
  const { hash } = location;
  const place = hash.startsWith("#run/") ? caseOf(hash.slice("#run/".length)) : hash && named(hash);
  for (const each of all(".current")) each.classList.remove("current");
  if (!place) return;
  if (place.closest("[hidden]")) {
    form.reset();
    filter();
  }
  build(place);
  for (let fold = place; (fold = fold.closest("details")); fold = fold.parentElement) fold.open = true;
  const target = named(hash) ?? place;
  const cells = all(".grid a", place.parentElement).filter((cell) => named(cell.hash) === place);
  for (const each of [place, target, ...cells]) each.classList.add("current");
  target.scrollIntoView();
}

// n=1 must not find n=16, so a word with a value matches whole values only.
function matcher(word) {
  if (!/=./.test(word)) return (text) => text.includes(word);
  return (text) => [...",)/"].some((end) => text.includes(word + end));
}

function filter() {
  const [search, outcome, count] = form.elements;
  const tests = (search.value.toLowerCase().match(/[^\s,()/]+/g) ?? []).map(matcher);
  const isOn = Boolean(tests.length || outcome.value);
  const cases = all(".case[data-outcome]");
  const found = new Set(cases.filter(({ dataset }) =>
    ["", ...dataset.outcome.split(" ")].includes(outcome.value) &&
    tests.every((test) => test(dataset.words.toLowerCase()))));
  for (const each of cases) each.hidden = !found.has(each);
  for (const each of all(".case.found")) each.classList.remove("found");
  if (isOn && found.size === 1) {
    const [only] = found;
    build(only);
    only.classList.add("found");
  }
  for (const cell of all(".grid a")) cell.classList.toggle("unmatched", !found.has(named(cell.hash)));
  for (const row of all(".grid tbody tr")) row.hidden = !row.querySelector("a:not(.unmatched)");
  const suites = all(".suite");
  for (const suite of suites) {
    suite.hidden = !suite.querySelector(".case[data-outcome]:not([hidden])");
    suite.open = suites.length === 1 || (isOn && (found.size === 1 || Boolean(suite.querySelector(".grid"))));
  }
  for (const notice of all("article[data-runs]")) {
    notice.hidden = !notice.dataset.runs.split(" ").some((run) => found.has(caseOf(run)));
  }
  for (const chapter of all(".chapter")) chapter.hidden = !chapter.querySelector("article:not([hidden])");
  count.value = isOn ? `${found.size} of ${cases.length} cases` : "";
}

addEventListener("hashchange", reveal);
addEventListener("click", (event) => event.target.closest("a[href^='#']")?.hash === location.hash && reveal());
addEventListener("toggle", (event) => event.target.open && build(event.target), true);
if (form) {
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.hidden = false;
}
reveal();
