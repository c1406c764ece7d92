// What the job pages share: a job's name, state and event history, and its training curves.

import { call, stream } from "./api.js";
import { chart } from "./chart.js";
import { metric, metricNames, words } from "./format.js";
import { card, columns, tag } from "./parts.js";

export const hasEnded = (job) => !["QUEUED", "RUNNING"].includes(job.state);
export const kindOf = (job) => ["training", "sweep", "evaluation", "quantisation", "batch"].find((kind) => job[kind]);
export const stateTag = (job) => tag(job.state.toLowerCase(), job.state.toLowerCase());

/** The seconds for which a job ran, or has run so far. */
export function elapsed(job) {
  const endMs = job.end_time ? Date.parse(job.end_time) : Date.now();
  return (endMs - Date.parse(job.start_time)) / 1000;
}

export function nameOf(job) {
  const request = job.sweep?.training ?? job[kindOf(job)];
  return job.result?.version ? `${job.result.model}:${job.result.version}` : request.name || request.model;
}

const hasMetrics = (report) => Object.keys(report.metrics).length > 0;

/** A job and its events so far. */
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

  /**
   * The [epoch, value] points of a curve, where `readValue` picks the value from a progress report.
   * An ensemble's networks may train one after another, so their epochs are laid end to end.
   */
  points(readValue) {
    const points = [];
    let earlierEpochs = 0;
    let previous = { epoch: 0 };
    for (const report of this.reports) {
      const startsNextNetwork = report.epoch < previous.epoch && report.fraction > previous.fraction;
      if (startsNextNetwork) earlierEpochs += report.epochs;
      previous = report;
      const fractionOfEpoch = (report.fraction * report.epochs) % 1;
      const endsEpoch = hasMetrics(report) || fractionOfEpoch < 1e-6;
      const restOfEpoch = endsEpoch ? 0 : 1 - fractionOfEpoch;
      const x = earlierEpochs + report.epoch - restOfEpoch;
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
    const series = runs.map((run) => ({ name: label(run), points: run.points(readValue) }));
    const figure = chart(title, "epoch", series, format);
    return figure && card(title, figure);
  };
  const latestMetrics = runs.map((run) => run.reports.findLast(hasMetrics)?.metrics);
  const names = metricNames(Object.assign({}, ...latestMetrics));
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
