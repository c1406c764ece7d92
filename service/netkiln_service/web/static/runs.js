// A job with its history, and what the pages about jobs say of one.

import { call, stream } from "./api.js";
import { chart } from "./chart.js";
import { metric, metricNames, words } from "./format.js";
import { card, columns, tag } from "./parts.js";

export const hasEnded = (job) => !["QUEUED", "RUNNING"].includes(job.state);
export const kindOf = (job) => ["training", "sweep", "evaluation", "quantisation", "batch"].find((kind) => job[kind]);
export const stateTag = (job) => tag(job.state.toLowerCase(), job.state.toLowerCase());
export const elapsed = (job) =>
  ((job.end_time ? Date.parse(job.end_time) : Date.now()) - Date.parse(job.start_time)) / 1000;

export function nameOf(job) {
  const request = job.sweep?.training ?? job[kindOf(job)];
  return job.result?.version ? `${job.result.model}:${job.result.version}` : request.name || request.model;
}

export class Run {
  events = [];

  constructor(id) {
    this.id = id;
  }

  async refresh() {
    if (this.job && hasEnded(this.job)) return;
    const job = await call("Jobs/Get", { id: this.id });
    const request = { id: this.id, past_only: true, after_sequence: this.events.at(-1)?.sequence };
    for await (const event of stream("Jobs/Watch", request)) this.events.push(event);
    this.job = job;
  }

  get reports() {
    return this.events.map((event) => event.progress).filter((progress) => progress?.epoch);
  }

  /** An ensemble's networks may train one after another, so their epochs are laid end to end. */
  points(readValue) {
    const points = [];
    let [done, last] = [0, { epoch: 0 }];
    for (const report of this.reports) {
      if (report.epoch < last.epoch && report.fraction > last.fraction) done += report.epochs;
      last = report;
      const within = (report.fraction * report.epochs) % 1;
      const x = done + report.epoch - (Object.keys(report.metrics).length || within < 1e-6 ? 0 : 1 - within);
      if (readValue(report) == null) continue;
      while (points.at(-1)?.[0] >= x) points.pop(); // A resumed job repeats the steps after its checkpoint.
      points.push([x, readValue(report)]);
    }
    return points;
  }
}

/** The training loss and each validation metric, with a line for each run. */
export function curves(runs, label) {
  const chartCard = (title, readValue, format) => {
    const figure = chart(
      title,
      "epoch",
      runs.map((run) => ({ name: label(run), points: run.points(readValue) })),
      format,
    );
    return figure && card(title, figure);
  };
  const names = metricNames(
    Object.assign(
      {},
      ...runs.map((run) => run.reports.findLast((report) => Object.keys(report.metrics).length)?.metrics),
    ),
  );
  const loss = chartCard("Training loss", (report) => report.loss);
  const metrics = names.map((name) =>
    chartCard(
      `Validation ${words(name)}`,
      (report) => report.metrics[name],
      (value) => metric(name, value),
    ),
  );
  return loss && columns(loss, metrics);
}
