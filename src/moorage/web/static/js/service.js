// Asking the service for more, after the page has loaded.
import { localise } from "./time.js";

/** If the session has ended, the page is loaded again, which leads to the login. */
export async function ask(url, options) {
  const reply = await fetch(url, options);
  if (reply.redirected) {
    location.reload();
    throw new Error("The session has ended.");
  }
  return reply;
}

/** Makes times local, and gives each cell its column's heading, which a phone shows above it. */
export function adapt(markup) {
  localise(markup);
  for (const cell of markup.querySelectorAll("td")) {
    cell.dataset.heading = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  }
}

/** Markup that the service has escaped, as a document that runs nothing. */
export async function askForMarkup(url, options) {
  const reply = await ask(url, options);
  if (!reply.ok) throw new Error(`${url} answered ${reply.status}`);
  const markup = new DOMParser().parseFromString(await reply.text(), "text/html");
  adapt(markup);
  return markup;
}

/** Calls `work` again and again, but never while it runs or while nobody is looking. */
export function repeat(work, pauseMs) {
  setTimeout(async () => {
    try {
      if (!document.hidden) await work();
    } catch (error) {
      console.warn("Could not refresh:", error);
    }
    repeat(work, pauseMs);
  }, pauseMs);
}
