// The list of models.

import { allVersions } from "./api.js";
import { show } from "./dom.js";
import { count, headline, time } from "./format.js";
import { card, empty, heading, link, note, table } from "./parts.js";

function row([name, versions]) {
  const { version, manifest } = versions.find((candidate) => candidate.aliases.includes("default")) ?? versions[0];
  return [
    link(`model/${name}`, name),
    manifest.task || "imported",
    version,
    headline(manifest.metrics),
    count(manifest.parameters),
    versions.length,
    time(versions[0].create_time),
  ];
}

export async function modelsPage({ root, poll }) {
  await poll(async () => {
    const models = [...Map.groupBy(await allVersions(), (version) => version.name)];
    const headers = ["Model", "Task", "Default", "Result", "Weights", "Versions", "Updated"];
    const emptyState = empty(
      "No models yet",
      note("Each training job that succeeds adds one."),
      link("new", "Train a model"),
    );
    show(
      root,
      heading("Models", "Open one to try it."),
      models.length ? card("", table(headers, models.map(row))) : emptyState,
    );
  }, 5000);
}
