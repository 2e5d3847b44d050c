// Keeps the verdict beside the booking form true of what the form says.
import { askForMarkup } from "./service.js";
import { HOUR, toSeconds, wallClock, zone } from "./time.js";

const PAUSE_MS = 200;

const form = document.getElementById("booking");
const verdict = document.getElementById("verdict");
let timer;
let asking = new AbortController();

async function judge() {
  const { signal } = asking;
  const body = new URLSearchParams(new FormData(form));
  try {
    const markup = await askForMarkup(verdict.dataset.url, { method: "POST", body, signal });
    verdict.replaceChildren(...markup.body.childNodes);
  } catch {
    if (signal.aborted) return;
    verdict.textContent = "The service did not answer. Reload the page to try again.";
  }
  settle(true);
}

/** An offer that was made for other input must not be taken. */
function settle(isTrue) {
  verdict.ariaBusy = !isTrue;
  for (const offer of verdict.querySelectorAll(".offer")) offer.disabled = !isTrue;
}

form.addEventListener("input", () => {
  asking.abort();
  asking = new AbortController();
  settle(false);
  clearTimeout(timer);
  timer = setTimeout(judge, PAUSE_MS);
});

const { start } = form.elements;
form.elements.zone.value = zone;
start.value ||= `${wallClock(toSeconds(new Date()) + HOUR).slice(0, 13)}:00`;
// After a refused submission, the page has come with its verdict.
if (!form.hasAttribute("data-judged")) judge();
