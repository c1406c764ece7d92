// A model's versions, and the aliases that point at them.

import { call } from "./api.js";
import { el } from "./dom.js";
import { headline, percent, time } from "./format.js";
import { card, field, form, link, table, tag } from "./parts.js";

export const aliasTags = ({ traffic }) =>
  Object.entries(traffic).map(([alias, share]) => tag(share < 1 ? `${alias} ${percent(share)}` : alias, "alias"));

export function versionsCard({ attempt, reload }, shownVersion, versions) {
  const { name } = shownVersion;
  const changeAliases = attempt((method, request) => call(`Models/${method}`, { name, ...request }).then(reload));
  const setAlias = (alias, { version }) => changeAliases("SetAlias", { alias, targets: [{ version }] });
  const promoteButton = (version) => {
    const onclick = () => setAlias("default", version);
    return el("button", { "aria-label": `Promote version ${version.version}`, onclick }, "Promote");
  };
  const row = (version) => [
    link(`model/${name}:${version.version}`, `${name}:${version.version}`),
    aliasTags(version),
    headline(version.manifest.metrics),
    time(version.create_time),
    version.traffic.default !== 1 && promoteButton(version),
  ];
  const alias = el("input", { required: true, placeholder: "production" });
  const rollBack = el("button", { type: "button", onclick: () => changeAliases("RollBack") }, "Roll back default");
  return card(
    "Versions",
    table(["Version", "Aliases", "Result", "Created", ""], versions.map(row)),
    form(
      () => setAlias(alias.value, shownVersion),
      el(
        "div",
        { class: "row ends" },
        field(`Alias for version ${shownVersion.version}`, alias),
        el("button", {}, "Set alias"),
        versions.length > 1 && rollBack,
      ),
    ),
  );
}
