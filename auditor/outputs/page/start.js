
async function start() {
  showAges();
  setInterval(showAges, 30000);
  addEventListener("click", ({ target }) => {
    if (target.matches(".copy")) copy(target);
    else if (target.matches("#expand")) expand(target);
    else if (target.closest("a")?.hash === location.hash) reveal(location.hash); // which changes no address
  });
  addEventListener("toggle", ({ target }) => target.open && fill(target), { capture: true });
  addEventListener("beforeprint", () => unfold(all(".more, .finding")));
  // A tab that was left open may be older than the finding.
  addEventListener("hashchange", () => reveal(location.hash) || location.protocol === "file:" || location.reload());
  byId("changes")?.addEventListener("input", showChanges);
  document.querySelector("nav").addEventListener("input", filter);

  await unpackAll();
  for (const control of all(".controls, #expand")) control.hidden = false;
  // After Back, a browser fills the controls in again.
  if (search?.value || byId("owner")?.value) filter();
  showChanges();
  reveal(location.hash);
}

if (byId("packed")) start();
