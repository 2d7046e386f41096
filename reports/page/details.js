// What an opened case shows. Text from the results enters the page only as text nodes.
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const chip = ({state, tone}) => element("span", {class: `chip ${tone}`}, `${data.glyphs[tone]} ${state}`);
const firstLine = text => text.trimStart().split("\n", 1)[0].slice(0, 200);

function copyButton(label, text) {
  const said = element("span", {role: "status"}, label);
  const button = element("button", {type: "button", class: "copy"}, said);
  button.addEventListener("click", async () => {
    let copied = true;
    try {
      await navigator.clipboard.writeText(text);
    } catch {  // a site on plain HTTP has only the older way
      const fill = event => {
        event.clipboardData.setData("text/plain", text);
        event.preventDefault();
      };
      addEventListener("copy", fill);
      copied = document.execCommand("copy");
      removeEventListener("copy", fill);
    }
    button.style.minWidth = `${button.offsetWidth}px`;
    said.textContent = copied ? "✓ Copied" : "Copying was refused";
  });
  button.addEventListener("blur", () => said.textContent = label);
  return button;
}

const box = ({style, label}, ...content) =>
  element("div", {class: style}, element("h4", {}, label), element("pre", {tabindex: 0}, ...content));

function sideBySide(before, after) {
  const lines = [before, after].map(({text}) => text.split("\n"));
  const kept = unchangedLines(...lines);
  const side = (block, n, tag) => box(block, ...lines[n].map((line, i) => element(kept[n].has(i) ? "span" : tag, {}, `${line}\n`)));
  return element("div", {class: "graphs"}, side(before, 0, "del"), side(after, 1, "ins"));
}

// What the reader can act on comes first, and what was measured last.
function sections(blocks) {
  const styled = (...styles) => blocks.filter(({style}) => styles.includes(style));
  const boxes = (...styles) => styled(...styles).map(block => box(block, block.text));
  const facts = style => styled(style).length ? [element("dl", {},
    ...styled(style).flatMap(({label, text}) => [element("dt", {}, label), element("dd", {}, text)]))] : [];
  const buttons = [
    ...styled("command").map(({text}) => copyButton("Copy rerun command", text)),
    ...styled("reproducer").map(({text}, n) => copyButton(n ? `Copy reproducer ${n + 1}` : "Copy reproducer", text)),
  ];
  // A message goes on to print the graphs, so only its first paragraph stands above them.
  const [message] = styled("message");
  const [, lead, rest] = styled("before", "program").length && message?.text.match(/^(.+?)\n\n(.+)/s) || ["", message?.text];
  return [
    ...buttons.length ? [element("div", {class: "actions"}, ...buttons)] : [],
    ...facts("status"),
    ...lead ? [box(message, lead)] : [],
    ...styled("before").map((before, n) => sideBySide(before, styled("after")[n])),
    ...boxes("program"),
    ...rest ? [box({style: "text", label: "The rest of the message"}, rest)] : [],
    ...boxes("reproducer"), ...boxes("command"), ...boxes("text"),
    ...facts("fact"),
  ];
}

// `cells` is in the order to show them. Only the first starts open.
function details(cells) {
  const parts = cells.map((cell, n) => {
    const outcome = outcomeOf(cell), blocks = blocksOf(cell);
    const heading = [element("b", {}, outcome.target), " ", chip(outcome)];
    if (!blocks.length) return element("p", {}, ...heading);
    return element("details", n ? {} : {open: ""}, element("summary", {}, ...heading), ...sections(blocks));
  });
  return element("tr", {class: "details"}, element("td", {colspan: data.targets.length + 1}, ...parts));
}
