// Which lines of two graphs differ. Passes renumber values, so names alone are no difference.
const VALUE = /%(?:"(?:[^"\\]|\\.)*"|[\w.]+)/g;

// The pairs of positions in a longest common subsequence.
function commonLines(a, b) {
  const length = Array.from({length: a.length + 1}, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      length[i][j] = a[i] === b[j] ? length[i + 1][j + 1] + 1 : Math.max(length[i + 1][j], length[i][j + 1]);
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < a.length && j < b.length;) {
    if (a[i] === b[j]) pairs.push([i++, j++]);
    else if (length[i + 1][j] >= length[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

// For each of the two lists of lines, the set of positions that the other has too.
function unchangedLines(before, after) {
  const shapes = lines => lines.map(line => line.replace(VALUE, "%"));
  const kept = [new Set(), new Set()];
  const renamed = new Map(), survivors = new Set();
  for (const [i, j] of commonLines(shapes(before), shapes(after))) {
    const [old, now] = [before[i], after[j]].map(line => line.match(VALUE) ?? []);
    // An op is changed too if it reads another value, unless that one just replaces a removed one.
    const rewired = old.some((name, k) => (renamed.has(name) || survivors.has(now[k])) && renamed.get(name) !== now[k]);
    if (rewired) continue;
    const defined = i === 0 ? old : before[i].split(" = ", 2).slice(0, -1).join().match(VALUE) ?? [];
    defined.forEach((name, k) => {
      renamed.set(name, now[k]);
      survivors.add(now[k]);
    });
    kept[0].add(i);
    kept[1].add(j);
  }
  return kept;
}
