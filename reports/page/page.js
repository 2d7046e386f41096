// The address holds the whole view, as in #cases?state=wrong, so that any view can be linked to.
// Its terms are the facets of query.py, matched exactly, and the few in OPTIONS.
const PAGE_SIZE = 100;
const OPTIONS = ["query", "disagree", "one", "other", "supported"];
const $ = selector => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const named = ([names, ...rows]) => rows.map(row => Object.fromEntries(names.map((name, i) => [name, row[i]])));
const outcomes = named(data.outcomes), labels = named(data.labels);
const form = $("#filters");
const fields = [...form.elements];
let filter = new Map();
let matches = [];
let shown = 0;

const outcomeOf = cell => outcomes[cell[0]];
const blocksOf = cell => cell.slice(2).map(n => data.blocks[n]).map(([style, label, text]) => ({style, label, text}));
const cellsOf = item => item.slice(1).filter(Boolean);
const fails = cell => outcomeOf(cell).tone === "bad";
const address = terms => `#cases?${new URLSearchParams([...terms])}`;

// Every value that a term can have in this run, or nothing for a name that is no facet.
function valuesOf(name) {
  if (name === "case") return data.cases.map(([id]) => id);
  if (["target", "one", "other"].includes(name)) return data.targets;
  const rows = data.outcomes[0].includes(name) ? outcomes : data.labels[0].includes(name) ? labels : null;
  return rows && [...new Set(rows.flatMap(row => row[name]))].sort();
}

function notices() {
  return [...filter].flatMap(([name, value]) => {
    const isTarget = ["target", "one", "other"].includes(name);
    if (isTarget && !data.targets.includes(value)) return `This run has no target “${value}”. It has ${data.targets.join(", ")}.`;
    if (OPTIONS.includes(name) || ["on", "off"].includes(value)) return [];
    if (!valuesOf(name)) return `“${name}” is not a filter, so it was left out.`;
    return valuesOf(name).includes(value) ? [] : `Nothing in this run has the ${name} “${value}”.`;
  });
}

function disagree(item) {
  const ran = cellsOf(item).map(outcomeOf).filter(({tone, state}) =>
    tone !== "idle" && !(filter.has("supported") && (tone === "partial" || state === "unsupported")));
  const [ones, others] = ["one", "other"].map(side => ran.filter(({target}) => target === (filter.get(side) ?? target)));
  return ones.some(one => others.some(other => one.state !== other.state));
}

function contains(id, cells, word) {
  const has = block => block[0] !== "command" && (block.lower ??= block[2].toLowerCase()).includes(word);
  return id.toLowerCase().includes(word) || cells.some(cell => cell.some((n, i) => i > 1 && has(data.blocks[n])));
}

// The cases that match, those that fail first, each with the cells that it matches in.
function select() {
  const fits = row => [...filter].every(([name, value]) => !Object.hasOwn(row, name) || [row[name]].flat().includes(value));
  // What only the baseline has is in none of the run's counts.
  const withGone = filter.has("change") || filter.has("changed") || filter.get("state") === "vanished";
  const outcomeFits = outcomes.map(row => fits(row) && (withGone || row.state !== "vanished"));
  const labelsFit = labels.map(fits);
  const words = (filter.get("query") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = filter.get("case");
  const failing = [], others = [];
  for (const item of data.cases) {
    if (wanted !== undefined && item[0] !== wanted) continue;
    const cells = item.filter((cell, i) => i && cell && outcomeFits[cell[0]] && labelsFit[cell[1]]);
    if (!cells.length || (filter.has("disagree") && !disagree(item))) continue;
    if (words.every(word => contains(item[0], cells, word))) (cells.some(fails) ? failing : others).push({item, cells});
  }
  return failing.concat(others);
}

function row({item, cells}) {
  const rank = cell => (cells.includes(cell) ? 0 : 9) + Object.keys(data.glyphs).indexOf(outcomeOf(cell).tone);
  const ordered = cellsOf(item).sort((a, b) => rank(a) - rank(b));
  const message = blocksOf(ordered[0]).find(({style}) => style === "message");
  const note = text => text ? [element("span", {class: "note"}, text)] : [];
  const result = outcome => [
    element("span", {class: "target"}, `${outcome.target} `), chip(outcome),
    ...note([...outcome.change, outcome.was && `was ${outcome.was}`].filter(word => word && word !== outcome.state).join(", ")),
  ];
  const [, suite = "", name] = item[0].match(/^(.*?::)?(.*)/s);
  const button = element("button", {type: "button", "aria-expanded": false}, element("span", {class: "suite"}, suite), element("wbr", {}), name);
  const made = element("tr", {},
    element("th", {scope: "row"}, button, ...note(message && firstLine(message.text))),
    ...item.slice(1).map(cell => element("td", {}, ...cell ? result(outcomeOf(cell)) : [])));
  button.addEventListener("click", () => {
    const open = button.getAttribute("aria-expanded") === "true";
    button.setAttribute("aria-expanded", !open);
    if (open) made.nextSibling.remove();
    else made.after(details(ordered));
  });
  return made;
}

function showMore() {
  const rows = matches.slice(shown, shown + PAGE_SIZE).map(row);
  $("#list tbody").append(...rows);
  shown += rows.length;
  const number = n => n.toLocaleString("en");
  const results = matches.reduce((sum, {cells}) => sum + cells.length, 0);
  $("#count").textContent = `${number(matches.length)} of ${number(data.cases.length)} cases match`
    + (results > matches.length ? `, with ${number(results)} results on their targets` : "")
    + (shown < matches.length ? `; the first ${number(shown)} are shown.` : ".");
  $("#more").hidden = shown === matches.length;
  return rows[0]?.querySelector("button");
}

const valueIn = field => field.type === "checkbox" ? (field.checked ? "on" : "") : field.value;

function showCases() {
  // A term that no control can show gets a button that takes it away.
  const hidden = [...filter].filter(([name, value]) => !fields.some(field => field.name === name && valueIn(field) === value));
  $("#terms").replaceChildren(...hidden.map(([name, value]) => element("a",
    {class: "term", title: "Remove this filter", href: address([...filter].filter(([other]) => other !== name))},
    `${name}: ${value} ×`)));
  $("#pair").hidden = !filter.has("disagree");
  $("#notice").textContent = notices().join(" ");
  $("#notice").hidden = !$("#notice").textContent;
  matches = select();
  shown = 0;
  $("#list tbody").replaceChildren();
  const first = showMore();
  $("#list").hidden = !first;
  if (matches.length === 1) first.click();
}

function route() {
  const [, asked, query] = location.hash.match(/^#?([^?]*)\??(.*)/s);
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find(link => link.hash === `#${asked}`) ?? links[0];
  for (const link of links) link.ariaCurrent = link === current ? "page" : null;
  for (const section of document.querySelectorAll("section")) {
    section.classList.toggle("current", `#${section.dataset.tab}` === current.hash);
  }
  if (current.hash === "#cases") {
    filter = new Map(new URLSearchParams(query));
    for (const field of fields) {
      if (field.type === "checkbox") field.checked = filter.get(field.name) === "on";
      else field.value = filter.get(field.name) ?? "";
      if (field.selectedIndex < 0) field.value = "";
    }
    showCases();
  }
  // A new view starts at its top. Going back to one, the browser restores the place.
  if (!history.state && (query || $("nav").getBoundingClientRect().top < 0 || document.activeElement.matches(".trend"))) {
    $("nav").scrollIntoView();
    if (query) $("#count").focus({preventScroll: true});
  }
  history.replaceState("seen", "");
}

for (const field of fields.filter(field => field.options)) {
  for (const value of valuesOf(field.name).filter(Boolean).slice(0, 2000)) field.add(new Option(value, value));
}
$("#list thead").append(element("tr", {}, ...["case", ...data.targets].map(name => element("th", {scope: "col"}, name))));

$(".heat").addEventListener("keydown", event => {
  const [down, across] = {ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1]}[event.key] ?? [];
  if (down === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  let cell = event.target.closest("td, th");
  do cell = $(".heat").rows[cell.parentNode.rowIndex + down]?.cells[cell.cellIndex + across];
  while (cell && !cell.querySelector("a"));
  cell?.querySelector("a").focus();
});
form.addEventListener("submit", event => event.preventDefault());
form.addEventListener("input", ({target: field}) => {
  if (valueIn(field)) filter.set(field.name, valueIn(field));
  else filter.delete(field.name);
  history.replaceState("seen", "", address(filter));
  showCases();
});
$("#more").addEventListener("click", () => showMore().focus());
addEventListener("keydown", event => {
  if (event.key !== "/" || event.target.matches("input, select")) return;
  event.preventDefault();
  if (!location.hash.startsWith("#cases")) location.hash = "cases";
  form.elements.query.focus();
});
addEventListener("popstate", route);
route();
