
const search = document.querySelector("input[type=search]");
const owners = new Map(all("[data-name]").map(({ dataset }) => [dataset.name, dataset.owner]));

// An alert's text is narrowed to what it names: its other words need not be on the page.
function parseQuery(query) {
  const words = query.split(/\s+/).map((word) => word.replace(/^[("'`]+|[,:;.)"'`\u2026]+$/g, "")).filter(Boolean);
  const id = query.match(/finding-([0-9a-f]{12})/)?.[1];
  if (id) return { words: [id] };
  const token = query.match(/\btoken (-?\d+)/)?.[1];
  const name = words.find((word, at) => owners.has(word) && (at === 0 || word.includes(".")));
  if (!token && !(name && /[,:]/.test(query))) return { words };
  const details = [...query.split(": ")[0].matchAll(/, (?:index|column) (\w+)| \(([\w-]+)\)/g)].map((each) => each[1] ?? each[2]);
  return { name, words: token ? [token, ...details] : details };
}

function searchText(item) {
  const body = (packed.bodies[item.id] ?? "").replace(/<[^>]*>/g, " ");
  const text = `${item.id} ${item.dataset.owner ?? ""} ${item.textContent} ${item.querySelector("a")?.hash ?? ""} ${body}`;
  return text.toLowerCase();
}

function holdsToken({ dataset }, word) {
  if (!dataset.tokens || !/^-?\d+$/.test(word)) return false;
  const [after, upTo, token] = [...dataset.tokens.split(" "), word].map(BigInt);
  return after < upTo ? after < token && token <= upTo : after < token || token <= upTo;
}

// A reason can stand for a thousand tables. Only those that match stay, in its list and in its commands.
function filterGap(gap, fits) {
  const dropped = new Set();
  for (const scope of all(".scope", gap)) {
    const about = `${gap.firstElementChild.textContent} ${scope.firstElementChild.textContent}`;
    const lists = all(".names", scope);
    const names = (scope.names ??= lists.flatMap((list) => list.textContent.split(", ")));
    const kept = names.filter((name) => fits(name, `${about} ${name} ${owners.get(name) ?? ""}`.toLowerCase()));
    scope.hidden = !kept.length;
    scope.kept = kept;
    lists[0].textContent = kept.slice(0, 6).join(", ");
    if (lists[1]) {
      lists[1].textContent = kept.slice(6).join(", ");
      lists[1].previousElementSibling.textContent = `and ${(kept.length - 6).toLocaleString("en")} more`;
      lists[1].parentElement.hidden = kept.length <= 6;
    }
    for (const name of names) dropped.add(name);
  }
  for (const scope of all(".scope", gap)) for (const name of scope.kept) dropped.delete(name);
  for (const code of all("pre", gap)) {
    const lines = (code.lines ??= code.textContent.split("\n"));
    code.textContent = lines.filter((line) => !line.replaceAll('"', "").split(" ").some((word) => dropped.has(word))).join("\n");
  }
  gap.hidden = !gap.querySelector(".scope:not([hidden])");
}

function filter() {
  const query = parseQuery(search.value);
  const words = query.words.map((word) => word.toLowerCase());
  const owner = byId("owner")?.value;
  const isFiltered = Boolean(words.length || query.name || owner);
  const isWanted = (name) => (!query.name || name === query.name) && (!owner || owners.get(name) === owner);
  for (const item of all(".item")) {
    if (item.matches(".gap")) filterGap(item, (name, text) => isWanted(name) && words.every((word) => text.includes(word)));
    else {
      const fits = (word) => (item.searchText ??= searchText(item)).includes(word) || holdsToken(item, word);
      item.hidden = !(isWanted(item.dataset.name) && words.every(fits));
    }
  }
  document.body.classList.toggle("filtered", isFiltered);
  for (const more of all(".more")) more.open = isFiltered;
  const sections = all("section");
  showChanges();
  for (const section of sections) section.hidden = isFiltered && !section.querySelector(".item:not([hidden]), #growth > *");
  byId("no-match").hidden = sections.some((section) => !section.hidden);
  const findings = all(".finding:not([hidden])");
  const matches = findings.length ? findings : all(".table:not([hidden])");
  if (isFiltered && matches.length === 1) unfold(matches);
}

function clearFilter() {
  for (const control of all("nav input, nav select")) control.value = "";
  filter();
}
