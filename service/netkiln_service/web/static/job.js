// A job's page, which refreshes until the job ends.

import { call } from "./api.js";
import { confusionCard } from "./confusion.js";
import { el, show } from "./dom.js";
import { count, duration, flattened, headline, percent } from "./format.js";
import { bar, card, columns, figures, heading, link, metricEntries } from "./parts.js";
import { note, problem, specCard, table, warnings } from "./parts.js";
import { Run, curves, elapsed, hasEnded, kindOf, nameOf, stateTag } from "./runs.js";

function statusCard(job) {
  const { progress, result } = job;
  if (result) {
    const bad = result.bad_rows ? [["bad rows", count(result.bad_rows)]] : [];
    return card(
      "",
      figures([
        ...metricEntries(result.metrics),
        ["rows", count(result.rows)],
        ...bad,
        ["took", duration(elapsed(job))],
      ]),
      result.first_error && note(`The first bad row: ${result.first_error}`),
      result.output && note(`Written to ${result.output}`),
    );
  }
  if (job.error) return problem([el("strong", {}, job.error.reason), " ", job.error.message]);
  if (hasEnded(job)) return null;
  if (!progress) {
    const defaultReason = job.state === "QUEUED" ? "Waiting for a worker." : "Getting ready.";
    return card("", note(job.waiting_because || defaultReason));
  }
  const epoch = progress.epoch ? [["epoch", `${progress.epoch} of ${progress.epochs}`]] : [];
  const pace = [
    ["time left", duration(progress.remaining_s)],
    ["samples a second", count(Math.round(progress.samples_per_s))],
  ];
  return card("", figures([["done", percent(progress.fraction)], ...epoch, ...pace]), bar(progress.fraction));
}

/** Classifiers are ranked by their log loss, so that is shown beside the accuracy. */
function trialResult(metrics = {}) {
  const losses = ["log_loss", "weighted_log_loss"].filter((name) => name in metrics);
  return [headline(metrics), ...losses.map((name) => headline({ [name]: metrics[name] }))].join(", ");
}

function leaderboard(trials = []) {
  const row = (trial, index) => [
    index + 1,
    link(`job/${trial.job}`, `Trial ${trial.number}`),
    trial.error || trialResult(trial.metrics),
    flattened(trial.settings ?? {})
      .map((pair) => pair.join(" = "))
      .join(", "),
    trial.share < 1 ? `${trial.epochs}, pruned` : trial.epochs,
  ];
  if (!trials.length) return null;
  return card("Leaderboard", table(["Rank", "Trial", "Result", "Settings", "Epochs"], trials.map(row)));
}

function partsCard(parts) {
  const row = (part) => [
    link(`job/${part.id}`, part.id),
    stateTag(part),
    headline(part.result?.metrics) || (part.progress && bar(part.progress.fraction)),
  ];
  return parts.length > 0 && card("Parts", table(["Part", "State", "Progress"], parts.map(row)));
}

function log(events) {
  const lines = events.filter((event) => event.message).slice(-200);
  return card(
    "Log",
    el(
      "ol",
      { class: "log" },
      lines.map((event) => el("li", {}, el("time", {}, new Date(event.time).toLocaleTimeString()), event.message)),
    ),
  );
}

export async function jobPage({ root, poll, attempt, reload }, id) {
  const run = new Run(id);
  const actionButton = (method) => {
    const onclick = attempt(() => call(`Jobs/${method}`, { id }).then(reload));
    return el("button", { onclick }, method);
  };
  await poll(async () => {
    await run.refresh();
    const { job } = run;
    const showsParts = (job.sweep || job.batch) && !job.result;
    const parts = showsParts ? (await call("Jobs/List", { parent: id })).jobs : [];
    show(
      root,
      heading(
        [nameOf(job), " ", stateTag(job)],
        [`${kindOf(job)} · ${job.id}`, job.parent && [" · part of ", link(`job/${job.parent}`, job.parent)]],
        !job.parent && !job.result && actionButton(hasEnded(job) ? "Resume" : "Cancel"),
        job.result?.version > 0 && link(`model/${nameOf(job)}`, "Try the model", { class: "button primary" }),
      ),
      warnings(job.result?.warnings ?? run.events.flatMap((event) => event.warning ?? [])),
      statusCard(job),
      leaderboard(job.result?.trials),
      partsCard(parts),
      curves([run], () => "latest"),
      columns(confusionCard(job.result?.per_class), log(run.events)),
      specCard(job.resolved_spec),
    );
    return hasEnded(job);
  }, 500);
}
