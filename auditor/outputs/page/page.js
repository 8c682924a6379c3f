"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

async function copy(button) {
  const code = button.previousElementSibling;
  let copied = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    // Plain HTTP, which is how the daemon is usually reached, has no clipboard API.
    getSelection().selectAllChildren(code);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Trends, and the insides of long lists, come compressed. A thousand tables then load quickly.
let packed = { bodies: {}, trends: {} };

async function unpackAll() {
  const text = atob(byId("packed").textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  packed = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  all("details[open]").forEach(fill);
}

function fill(fold) {
  if (packed.bodies[fold.id] && !fold.querySelector(".body")) fold.insertAdjacentHTML("beforeend", packed.bodies[fold.id]);
  if (fold.matches(".table") && !fold.querySelector(".history")) drawHistory(fold);
}

function unfold(folds, open = true) {
  for (const fold of folds) {
    fold.open = open;
    if (open) fill(fold);
  }
}

function expand(button) {
  const open = button.textContent === "Expand all";
  unfold(all("#findings .finding"), open);
  if (open) unfold(all("#findings .more"));
  button.textContent = open ? "Collapse all" : "Expand all";
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a link that was cut short
  }
}

// False where the link is to a finding that this report does not hold.
function reveal(hash) {
  const target = byId(decoded(hash.slice(1)));
  const isLost = !target && hash.startsWith("#finding-");
  byId("no-finding").hidden = !isLost;
  if (target?.closest("[hidden]")) clearFilter();
  for (let fold = target; (fold = fold?.closest("details")); fold = fold.parentElement) unfold([fold]);
  (isLost ? byId("no-finding") : target)?.scrollIntoView();
  return !isLost;
}

// A saved file or a forgotten tab must not pass for the present.
function showAges() {
  const relative = new Intl.RelativeTimeFormat("en");
  for (const time of all("time")) {
    const minutes = (Date.parse(time.dateTime) - Date.now()) / 60000;
    const [scale, unit] = [[1440, "day"], [60, "hour"]].find(([each]) => Math.abs(minutes) >= 2 * each) ?? [1, "minute"];
    const age = Math.round(minutes / scale);
    time.dataset.age = age ? relative.format(age, unit) : "now";
  }
}
