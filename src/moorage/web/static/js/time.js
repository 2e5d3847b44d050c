// Times in the browser's zone and language. Like the service, it counts in seconds since 1970.

export const MINUTE = 60;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

const day = { day: "numeric", month: "short" };
const clock = { hour: "2-digit", minute: "2-digit" };
const styles = {
  day,
  minute: { weekday: "short", ...day, ...clock },
  second: { ...day, ...clock, second: "2-digit" },
};

export const toDate = (seconds) => new Date(seconds * 1000);
export const toSeconds = (date) => Math.floor(date / 1000);

const formats = new Map();

export function formatter(options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, options));
  return formats.get(key);
}

export function timeText(seconds, style = "minute") {
  const date = toDate(seconds);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return formatter({ ...styles[style], year }).format(date);
}

/** As a `datetime-local` field holds it. */
export function wallClock(seconds) {
  return toDate(seconds - toDate(seconds).getTimezoneOffset() * MINUTE).toISOString().slice(0, 16);
}

/** `1d12h`, as the service reads it. */
export function lengthText(seconds) {
  const counts = { d: seconds / DAY, h: (seconds % DAY) / HOUR, m: (seconds % HOUR) / MINUTE };
  const parts = Object.entries(counts).filter(([, count]) => count >= 1);
  return parts.map(([unit, count]) => Math.floor(count) + unit).join("") || "1m";
}

export function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = timeText(toSeconds(new Date(time.dateTime)), time.dataset.style);
  }
  for (const label of root.querySelectorAll("[data-zone]")) label.textContent = zone;
  for (const field of root.querySelectorAll("input[name=zone]")) field.value = zone;
}
