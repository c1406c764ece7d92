// A version's live request rate and latency, from readings of the server's histogram.

import { call } from "./api.js";
import { chart } from "./chart.js";
import { el, show } from "./dom.js";
import { count, duration, number } from "./format.js";
import { card, figures } from "./parts.js";

const READINGS = 60;
const total = (reading) => reading.requests.at(-1) ?? 0;

/** The bound of the bucket that holds this quantile of the requests between two readings. */
function latency(first, last, quantile) {
  const requests = last.requests.map((sum, index) => sum - (first.requests[index] ?? 0));
  if (!(requests.at(-1) > 0)) return "–";
  const bound = last.bounds_s[requests.findIndex((sum) => sum >= quantile * requests.at(-1))];
  return bound ? `≤ ${duration(bound)}` : `> ${duration(last.bounds_s.at(-1))}`;
}

export function usageCard({ poll }, model) {
  const body = el("div", { class: "stack" });
  let readings = [];
  poll(async () => {
    const last = { ...(await call("Models/Usage", { model })), at: performance.now() / 1000 };
    // A count that falls means that the service has restarted.
    readings = [...readings.filter((one) => total(one) <= total(last)).slice(-READINGS), last];
    const points = readings.slice(1).map((one, index) => {
      const before = readings[index];
      return [index + 2 - readings.length, (total(one) - total(before)) / (one.at - before.at)];
    });
    const [median, slowest] = [0.5, 0.99].map((quantile) => latency(readings[0], last, quantile));
    show(
      body,
      figures([
        ["requests", count(total(last))],
        ["median", median],
        ["99th percentile", slowest],
      ]),
      chart("Requests a second", "seconds", [{ name: "requests a second", points }], number, [
        [-READINGS, 0],
        [0, 1],
      ]),
    );
  });
  return card("Live traffic", body);
}
