// Fills in the findings as they are opened, and keeps the table of results to a page at a time.

const PAGE = 50;
const MARKS = { pass: "✓", fail: "✕", inconclusive: "?", skipped: "–" };
const [words, entry, verdict, count, rows, more] =
  ["words", "entry", "verdict", "count", "rows", "more"].map((id) => document.getElementById(id));
let matching = [];
let shown = 0;

function fillFinding(finding) {
  const slot = finding.querySelector("[data-result]");
  if (finding.open && slot && !slot.firstChild) slot.append(...drawResult(report.results[slot.dataset.result]));
}

function drawRow(result) {
  const button = element("button", `outcome ${result.outcome}`, element("i", "", MARKS[result.outcome]), result.verdict);
  button.title = result.outcome;
  button.setAttribute("aria-expanded", false);
  const row = element("tr", "result",
    element("td", "", button, result.status && element("span", `badge ${result.status}`, result.status)),
    element("td", "", result.name),
    element("td", "dim", report.entries[result.entry]),
    element("td", "", result.symptoms),
    element("td", "number", result.divergence),
    element("td", "number", result.regret != null && figure(result.regret)),
    element("td", "number", result.drafted != null && `${result.accepted} of ${result.drafted}`));
  let detail = null;
  row.onclick = () => {
    if (detail) {
      detail.remove();
      detail = null;
    } else {
      const cell = element("td", "", element("p", "message", result.message), drawResult(result));
      cell.colSpan = row.children.length;
      row.after((detail = element("tr", "detail", cell)));
    }
    button.setAttribute("aria-expanded", detail !== null);
  };
  return row;
}

function showMore() {
  rows.append(...matching.slice(shown, shown + Math.max(PAGE, Math.min(shown, 10 * PAGE))).map(drawRow));
  shown = rows.querySelectorAll(".result").length;
  more.hidden = shown >= matching.length;
  count.textContent = `${matching.length.toLocaleString("en")} of ${report.results.length.toLocaleString("en")}`;
}

function filter() {
  const wanted = words.value.toLowerCase().split(/\s+/).filter(Boolean);
  const searchable = (result) => (result.searchable ??= [
    result.name, result.verdict, result.outcome, result.status, result.symptoms, result.message, report.entries[result.entry],
  ].join(" ").toLowerCase());
  matching = report.results.filter((result) =>
    (entry.value === "" || result.entry === Number(entry.value)) &&
    (verdict.value === "" || result.verdict === verdict.value) &&
    wanted.every((word) => searchable(result).includes(word)));
  rows.replaceChildren();
  shown = 0;
  showMore();
}

for (const finding of document.querySelectorAll(".finding")) {
  finding.addEventListener("toggle", () => fillFinding(finding));
  fillFinding(finding);
}
for (const tile of document.querySelectorAll(".tile")) {
  tile.onclick = () => {
    entry.value = tile.dataset.entry;
    words.value = verdict.value = "";
    filter();
  };
}
report.entries.forEach((title, number) => entry.add(new Option(title, number)));
new Set(report.results.map((result) => result.verdict)).forEach((name) => verdict.add(new Option(name)));
words.oninput = entry.onchange = verdict.onchange = filter;
more.onclick = showMore;
filter();
