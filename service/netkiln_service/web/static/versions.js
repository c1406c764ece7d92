// A model's versions, and the aliases that point at them.

import { call } from "./api.js";
import { el } from "./dom.js";
import { headline, percent, time } from "./format.js";
import { card, field, form, link, table, tag } from "./parts.js";

export const aliasTags = ({ traffic }) =>
  Object.entries(traffic).map(([alias, share]) => tag(share < 1 ? `${alias} ${percent(share)}` : alias, "alias"));

export function versionsCard({ attempt, reload }, shown, versions) {
  const { name } = shown;
  const change = attempt((method, request) => call(`Models/${method}`, { name, ...request }).then(reload));
  const point = (alias, { version }) => change("SetAlias", { alias, targets: [{ version }] });
  const row = (one) => [
    link(`model/${name}:${one.version}`, `${name}:${one.version}`),
    aliasTags(one),
    headline(one.manifest.metrics),
    time(one.create_time),
    one.traffic.default !== 1 &&
      el("button", { "aria-label": `Promote version ${one.version}`, onclick: () => point("default", one) }, "Promote"),
  ];
  const alias = el("input", { required: true, placeholder: "production" });
  const rollBack = el("button", { type: "button", onclick: () => change("RollBack") }, "Roll back default");
  return card(
    "Versions",
    table(["Version", "Aliases", "Result", "Created", ""], versions.map(row)),
    form(
      () => point(alias.value, shown),
      el(
        "div",
        { class: "row ends" },
        field(`Alias for version ${shown.version}`, alias),
        el("button", {}, "Set alias"),
        versions.length > 1 && rollBack,
      ),
    ),
  );
}
