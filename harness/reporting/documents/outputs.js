"use strict";
// Draws one result's two outputs, token over token. Text enters the page only as text nodes.

const report = JSON.parse(document.getElementById("data").textContent);
// A shift is believed when this many tokens agree after it, and looked for this far.
const SHORTEST_MATCH = 3;
const LONGEST_SHIFT = 8;
// Columns shown around the divergence and around the first wrong token, until the rest is asked for.
const BEFORE = 12;
const AFTER = 48;
const SHADES = [
  ["differs", "differs"],
  ["tie", "regret within the noise"],
  ["regret-1", "regret under 1 nat"],
  ["regret-2", "regret of 1 to 4 nats"],
  ["regret-3", "regret over 4 nats"],
  ["rejected", "beyond the noise, with no finite or exact score"],
];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat()) if (child != null && child !== false) made.append(child);
  return made;
}

function figure(number) {
  return number !== 0 && Math.abs(number) < 0.001 ? number.toExponential(0) : String(+number.toPrecision(3));
}

function spelling(token) {
  const [id, piece] = report.tokens[token];
  // A token that holds only the start of a character has no text of its own.
  return piece || `#${id}`;
}

function sameToken(a, b) {
  if (a === undefined || b === undefined) return false;
  return a === b || (report.tokens[a][0] !== null && report.tokens[a][0] === report.tokens[b][0]);
}

// How far each side must skip for the two to agree again.
function nearestMatch(plain, speculative, i, j) {
  for (let reach = 1; reach <= LONGEST_SHIFT; reach++) {
    for (let other = reach; other >= 0; other--) {
      for (const [di, dj] of [[reach, other], [other, reach]]) {
        let run = 0;
        while (run < SHORTEST_MATCH && sameToken(plain[i + di + run], speculative[j + dj + run])) run++;
        if (run === SHORTEST_MATCH) return [di, dj];
      }
    }
  }
  return [1, 1];
}

// Pairs of indices, with null opposite a token that was dropped or put in. An index past the end is the ending.
function align(plain, speculative) {
  const columns = [];
  for (let i = 0, j = 0; i <= plain.length || j <= speculative.length; ) {
    const [di, dj] = sameToken(plain[i], speculative[j]) ? [1, 1] : nearestMatch(plain, speculative, i, j);
    for (let step = 0; step < Math.max(di, dj); step++) {
      columns.push([step < di ? i + step : null, step < dj ? j + step : null]);
    }
    i += di;
    j += dj;
  }
  return columns;
}

function shade(outputs, index) {
  const regret = outputs.regrets?.[index];
  if (index === outputs.wrong && regret == null) return "rejected";
  if (!regret || regret < 0) return null;
  const beyond = outputs.wrong != null && (index === outputs.wrong || (index > outputs.wrong && regret > outputs.tolerance));
  return beyond ? `regret-${1 + (regret >= 1) + (regret >= 4)}` : "tie";
}

function tokenBox(outputs, side, index, same) {
  const tokens = outputs[side];
  if (index === null || index > tokens.length) return element("span", "token gap");
  const reason = outputs.endings[side];
  if (index === tokens.length) return element("span", "token ending", reason ? `ends: ${reason}` : "ends");
  const shaded = side === "speculative" && shade(outputs, index);
  const box = element("span", `token ${side} ${shaded || (same ? "same" : "differs")}`, spelling(tokens[index]));
  const id = report.tokens[tokens[index]][0];
  const regret = side === "speculative" ? outputs.regrets?.[index] : null;
  box.title = `${side} ${outputs.unit} ${index}: "${box.textContent}"` +
    (id === null ? "" : `, id ${id}`) + (regret == null ? "" : `, regret ${figure(regret)}`);
  return box;
}

function drawColumn(outputs, sides, [i, j], pivot) {
  const indices = { plain: i, speculative: j };
  const same = sides.length === 1 || sameToken(outputs.plain[i], outputs.speculative[j]);
  const boxes = sides.map((side) => tokenBox(outputs, side, indices[side], same));
  const marked = j !== null && j === (outputs.wrong ?? outputs.divergence);
  if (marked) boxes.at(-1).classList.add("marked");
  const regret = outputs.regrets?.[j];
  const numbered = j !== null && (pivot || j % 10 === 0);
  return element("div", pivot ? "column pivot" : "column",
    element("small", "", numbered && String(j)), boxes, element("small", "", regret > 0 && figure(regret)));
}

function drawTokens(outputs, whole) {
  const sides = ["plain", "speculative"].filter((side) => outputs[side]);
  const columns = align(outputs.plain ?? outputs.speculative, outputs.speculative ?? outputs.plain);
  const pivots = [outputs.divergence, outputs.wrong].filter((index) => index != null);
  const places = pivots.map((index) => columns.findIndex(([, j]) => j === index));
  const centres = places.length ? [outputs.divergence ?? places[0], ...places] : [0];
  const line = element("div", "tokens");
  let folded = 0;
  const fold = () => {
    if (!folded) return;
    const button = element("button", "fold", `${folded} more`);
    button.onclick = () => line.closest(".aligned").replaceWith(drawTokens(outputs, true));
    line.append(button);
    folded = 0;
  };
  columns.forEach((column, place) => {
    if (whole || centres.some((centre) => place >= centre - BEFORE && place <= centre + AFTER)) {
      fold();
      line.append(drawColumn(outputs, sides, column, places.includes(place)));
    } else folded++;
  });
  fold();
  line.append(element("div", "gutter", Array.from(line.children, () => element("div", "", sides.join("\n")))));
  const legend = SHADES.filter(([name]) => line.querySelector(`.${name}`))
    .map(([name, meaning]) => element("span", "", element("i", `key ${name}`), meaning));
  if (outputs.regrets?.length < outputs.speculative?.length) {
    legend.push(element("span", "", `no scores from token ${outputs.regrets.length} on`));
  }
  if (outputs.unit === "word") legend.push(element("span", "", "the text, word by word"));
  return element("div", "aligned", line, element("div", "legend", legend));
}

function drawChoices(outputs) {
  const position = outputs.wrong ?? outputs.divergence;
  const emitted = outputs.speculative?.[position];
  // After an earlier tie the plain output has another prefix, so its token there is no choice of these.
  const plain = position === outputs.divergence ? outputs.plain?.[position] : undefined;
  const choices = [...outputs.choices];
  if (emitted !== undefined && !choices.some(([token]) => sameToken(token, emitted))) {
    const regret = outputs.regrets?.[position];
    choices.push([emitted, regret == null ? null : choices[0][1] - regret]);
  }
  const rows = choices.map(([token, logprob]) => {
    const bar = element("i");
    bar.style.width = `${logprob === null ? 0 : 100 * Math.min(Math.exp(logprob), 1)}%`;
    const tone = outputs.wrong == null ? "known" : "fail";
    return element("tr", "",
      element("td", "", element("code", "", spelling(token))),
      element("td", "dim number", `#${report.tokens[token][0]}`),
      element("td", "likelihood", bar),
      element("td", "number", logprob === null ? "–" : logprob.toFixed(3)),
      element("td", "",
        sameToken(token, plain) && element("span", "badge", "plain"),
        sameToken(token, emitted) && element("span", `badge ${tone}`, "speculative")));
  });
  const caption = element("caption", "", `The plain engine's top choices at token ${position}, by logprob`);
  return element("div", "choices", element("table", "", caption, rows));
}

function drawResult({ outputs, text, log }) {
  return [
    outputs && element("div", "outputs", drawTokens(outputs, false), outputs.choices?.length > 0 && drawChoices(outputs)),
    text && element("pre", "", text),
    log && element("pre", "log", log),
  ].filter(Boolean);
}
