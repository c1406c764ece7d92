// A version's live request rate and latency, from readings of the server's histogram.

import { call } from "./api.js";
import { chart } from "./chart.js";
import { el, show } from "./dom.js";
import { count, duration, number } from "./format.js";
import { card, figures } from "./parts.js";

const WINDOW_READINGS = 60;
const totalRequests = (reading) => reading.requests.at(-1) ?? 0;

/** The bound of the bucket that holds this quantile of the requests between two readings. */
function latencyQuantile(first, last, quantile) {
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
    readings = [...readings.filter((reading) => totalRequests(reading) <= totalRequests(last)).slice(-WINDOW_READINGS), last];
    const points = readings.slice(1).map((reading, index) => {
      const previous = readings[index];
      return [index + 2 - readings.length, (totalRequests(reading) - totalRequests(previous)) / (reading.at - previous.at)];
    });
    const [median, p99] = [0.5, 0.99].map((quantile) => latencyQuantile(readings[0], last, quantile));
    show(
      body,
      figures([
        ["requests", count(totalRequests(last))],
        ["median", median],
        ["99th percentile", p99],
      ]),
      chart("Requests a second", "seconds", [{ name: "requests a second", points }], number, [
        [-WINDOW_READINGS, 0],
        [0, 1],
      ]),
    );
  });
  return card("Live traffic", body);
}
