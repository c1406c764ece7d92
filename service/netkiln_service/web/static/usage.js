// A version's live request rate and latency, from readings of the server's histogram.

import { call } from "./api.js";
import { chart } from "./chart.js";
import { el, show } from "./dom.js";
import { count, duration, number } from "./format.js";
import { card, figures } from "./parts.js";

const WINDOW_READINGS = 60;
const totalRequests = (reading) => reading.requests.at(-1) ?? 0;

/** A latency quantile of the requests between two readings, as the upper bound of its histogram bucket. */
function latencyQuantile(first, last, quantile) {
  const cumulativeCounts = last.requests.map((sum, index) => sum - (first.requests[index] ?? 0));
  const requestCount = cumulativeCounts.at(-1) ?? 0;
  if (requestCount <= 0) return "–";
  const bucket = cumulativeCounts.findIndex((sum) => sum >= quantile * requestCount);
  const bound = last.bounds_s[bucket];
  return bound ? `≤ ${duration(bound)}` : `> ${duration(last.bounds_s.at(-1))}`;
}

export function usageCard({ poll }, model) {
  const body = el("div", { class: "stack" });
  let readings = [];
  poll(async () => {
    const last = { ...(await call("Models/Usage", { model })), at: performance.now() / 1000 };
    // A count that falls means that the service has restarted.
    const sinceRestart = readings.filter((reading) => totalRequests(reading) <= totalRequests(last));
    readings = [...sinceRestart.slice(-WINDOW_READINGS), last];
    const points = readings.slice(1).map((reading, index) => {
      const previous = readings[index];
      const offsetSeconds = index + 2 - readings.length; // Readings are about a second apart, and the newest is at 0.
      const requestsPerSecond = (totalRequests(reading) - totalRequests(previous)) / (reading.at - previous.at);
      return [offsetSeconds, requestsPerSecond];
    });
    const median = latencyQuantile(readings[0], last, 0.5);
    const p99 = latencyQuantile(readings[0], last, 0.99);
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
