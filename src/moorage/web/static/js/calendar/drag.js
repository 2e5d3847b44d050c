// Tapping or dragging along a host's row leads to the booking form, filled in. Escape calls a drag off.
import { lengthText, timeText, wallClock } from "../time.js";
import { make, place } from "./draw.js";

export function bookByDragging(drawing) {
  drawing.root.addEventListener("pointerdown", (down) => {
    const track = down.target.closest(".track[data-host]");
    if (track && down.button === 0 && !down.target.closest(".bar, .outage")) follow(drawing, track, down);
  });
}

function follow({ period, now }, track, down) {
  const box = track.getBoundingClientRect();
  const momentOf = (event) => period.momentAt((event.clientX - box.left) / box.width);
  const windowTo = (event) => {
    const [first, last] = [momentOf(down), momentOf(event)].sort((a, b) => a - b);
    const tapped = Math.abs(event.clientX - down.clientX) < 4;
    return { start: Math.max(first, now), end: tapped ? first + period.tap : last + period.snap };
  };
  const selection = make("span", "selection");
  const listening = new AbortController();
  const on = (type, handler) => addEventListener(type, handler, { signal: listening.signal });
  const stop = () => {
    listening.abort();
    selection.remove();
  };

  on("pointermove", (event) => {
    const window = windowTo(event);
    if (window.end <= now) return selection.remove();
    selection.textContent = `${lengthText(window.end - window.start)} from ${timeText(window.start)}`;
    track.append(place(selection, period, window));
  });
  on("pointerup", (event) => {
    stop();
    const window = windowTo(event);
    if (window.end > now) location.assign(formFor(track.dataset, window, now));
  });
  on("pointercancel", stop);
  on("keydown", (event) => event.key === "Escape" && stop());
}

function formFor({ host, gpus }, { start, end }, now) {
  const size = Number(gpus) ? { gpus: 1 } : { gpus: 0, cores: 1 };
  const when = start > now ? { when: "at", start: wallClock(start) } : { when: "now" };
  return `book?${new URLSearchParams({ on: host, ...size, ...when, length: lengthText(end - start) })}`;
}
