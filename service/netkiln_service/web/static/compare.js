// Several runs on the same charts, with the settings in which they differ.

import { show } from "./dom.js";
import { flattened, headline } from "./format.js";
import { card, heading, link, table } from "./parts.js";
import { Run, curves, hasEnded, nameOf, stateTag } from "./runs.js";

const label = ({ job }) => (job.result ? nameOf(job) : `${nameOf(job)} (${job.id.slice(-4)})`);

function differences(runs) {
  const specs = runs.map((run) => new Map(flattened(run.job.resolved_spec ?? {})));
  const keys = [...new Set(specs.flatMap((spec) => [...spec.keys()]))];
  const valuesOf = (key) => specs.map((spec) => spec.get(key) ?? "–");
  const differingKeys = keys.filter((key) => new Set(valuesOf(key)).size > 1);
  const headers = ["Setting", ...runs.map((run) => link(`job/${run.id}`, label(run)))];
  const resultRow = ["result", ...runs.map(({ job }) => headline(job.result?.metrics) || stateTag(job))];
  return table(headers, [resultRow, ...differingKeys.map((key) => [key, ...valuesOf(key)])]);
}

export async function comparePage({ root, poll }, ids) {
  const runs = ids.split(",").map((id) => new Run(id));
  await poll(async () => {
    await Promise.all(runs.map((run) => run.refresh()));
    show(root, heading(`${runs.length} runs compared`), curves(runs, label), card("What differs", differences(runs)));
    return runs.every((run) => hasEnded(run.job));
  });
}
