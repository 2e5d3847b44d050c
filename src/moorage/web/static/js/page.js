// What every page does: local times, confirmations, copy buttons, and keeping `data-live` parts current.
import { adapt, askForMarkup, repeat } from "./service.js";

const REFRESH_MS = 4000;

adapt(document);

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("click", async ({ target: button }) => {
  if (!button.matches("[data-copy]")) return;
  const code = button.previousElementSibling;
  // Browsers give the clipboard only to HTTPS pages. Elsewhere the text is selected, ready for Ctrl-C.
  if (!navigator.clipboard) return getSelection().selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

const live = [...document.querySelectorAll("[data-live]")];

async function refresh() {
  const page = await askForMarkup(live[0].dataset.live);
  for (const part of live) {
    const fresh = page.getElementById(part.id);
    const inUse = part.querySelector(":focus-visible") || !getSelection().isCollapsed;
    if (fresh && !inUse && fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.childNodes);
  }
}

if (live.length) repeat(refresh, REFRESH_MS);
