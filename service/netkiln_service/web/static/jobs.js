// The list of jobs.

import { call } from "./api.js";
import { el, show } from "./dom.js";
import { duration, headline, time } from "./format.js";
import { bar, card, empty, heading, link, note, table } from "./parts.js";
import { elapsed, kindOf, nameOf, stateTag } from "./runs.js";

function progressOrResult({ state, progress, error, result }) {
  if (state === "RUNNING" && progress) return [bar(progress.fraction), ` ${duration(progress.remaining_s)} left`];
  return error?.reason ?? headline(result?.metrics);
}

export async function jobsPage({ root, poll }, pageToken) {
  const selectedIds = new Set();
  const onclick = () => (location.hash = `#/compare/${[...selectedIds].join(",")}`);
  const compare = el("button", { disabled: true, onclick }, "Compare");
  const list = el("div", { class: "stack" });
  root.append(
    heading(
      "Jobs",
      "Tick two or more runs to compare their curves.",
      compare,
      link("new", "New job", { class: "button primary" }),
    ),
    list,
  );

  function row(job) {
    const onchange = ({ target }) => {
      if (target.checked) selectedIds.add(job.id);
      else selectedIds.delete(job.id);
      compare.disabled = selectedIds.size < 2;
    };
    const checkbox = el("input", { type: "checkbox", "aria-label": `Compare ${job.id}`, onchange });
    checkbox.checked = selectedIds.has(job.id);
    return [
      job.training && checkbox,
      link(`job/${job.id}`, nameOf(job)),
      stateTag(job),
      progressOrResult(job),
      kindOf(job),
      job.start_time && duration(Math.max(0, elapsed(job))),
      time(job.create_time),
    ];
  }

  await poll(async () => {
    const request = { page_size: 50, page_token: decodeURIComponent(pageToken) };
    const { jobs, next_page_token } = await call("Jobs/List", request);
    if (!jobs.length)
      return show(
        list,
        empty("No jobs yet", note("Choose a file, and netkiln trains a model on it."), link("new", "Train a model")),
      );
    show(
      list,
      card("", table(["", "Model", "State", "Result", "Kind", "Time", "Created"], jobs.map(row))),
      next_page_token && link(`jobs/${encodeURIComponent(next_page_token)}`, "Older jobs"),
    );
  });
}
