// One version of a model: a playground, how good it is, and what is inside it.

import { allVersions, call } from "./api.js";
import { confusionCard } from "./confusion.js";
import { el } from "./dom.js";
import { count, percent, time } from "./format.js";
import { card, columns, figures, gallery, heading, link, metricEntries } from "./parts.js";
import { note, specCard, table, warnings } from "./parts.js";
import { playground } from "./playground.js";
import { usageCard } from "./usage.js";
import { aliasTags, versionsCard } from "./versions.js";

function inspectionCards({ layers, filters, mistakes }) {
  const layerRow = ({ operator, shape, parameters }) => [
    operator,
    shape.join(" × "),
    parameters ? count(parameters) : "",
  ];
  const mistake = ({ png, label, predicted, probability }) => ({
    png,
    alt: `An image of ${label}`,
    caption: [el("strong", {}, label), ` taken for ${predicted}`, el("br"), percent(probability)],
  });
  return [
    layers.length > 0 && card("Layers", table(["Operator", "Shape", "Weights"], layers.map(layerRow))),
    filters.length > 0 &&
      card(
        "First-layer filters",
        gallery(
          filters.map((png, index) => ({ png, alt: `Filter ${index + 1}` })),
          "filters",
        ),
        note("Light weights are positive, and dark ones negative."),
      ),
    mistakes.length > 0 && card("Worst mistakes", gallery(mistakes.map(mistake)), note("From the validation rows.")),
  ];
}

export async function modelPage(page, encodedModel) {
  const version = await call("Models/Get", { model: decodeURIComponent(encodedModel) });
  const { name, manifest } = version;
  const model = `${name}:${version.version}`;
  const subtitleParts = [
    manifest.task || "imported",
    manifest.spec?.network?.kind,
    `${count(manifest.parameters)} weights`,
    time(version.create_time),
  ];
  const metrics = metricEntries(manifest.metrics);
  const lowerCards = el("div", { class: "stack" });
  page.root.append(
    heading(
      [model, " ", aliasTags(version)],
      subtitleParts.filter(Boolean).join(" · "),
      version.job_id && link(`job/${version.job_id}`, "See its job", { class: "button" }),
    ),
    ...warnings(version.warnings),
    metrics.length ? card("", figures(metrics)) : "",
    playground(page, model, manifest),
    lowerCards,
  );
  const versions = versionsCard(page, version, await allVersions(name));
  // An API key that lacks the scope for Inspect still gets the playground, so that error is ignored.
  const details = await call("Models/Inspect", { model }).catch((error) => {
    if (error.reason !== "MISSING_SCOPE") throw error;
  });
  lowerCards.append(
    columns(confusionCard(manifest.per_class), details && usageCard(page, model)),
    columns(details && inspectionCards(details)),
    versions,
    specCard(manifest.spec) ?? "",
  );
}
