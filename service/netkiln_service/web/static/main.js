// Routes the URL's hash to a page, and asks for an API key when the server requires one.

import { key } from "./api.js";
import { comparePage } from "./compare.js";
import { el, show } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { modelPage } from "./model.js";
import { modelsPage } from "./models.js";
import { newJobPage } from "./new-job.js";
import { empty, field, form, link, note, problem } from "./parts.js";

// Maps the first segment of the URL's hash to the function that renders the page and the menu section to highlight.
const PAGES = new Map([
  ["jobs", { render: jobsPage, section: "jobs" }],
  ["job", { render: jobPage, section: "jobs" }],
  ["compare", { render: comparePage, section: "jobs" }],
  ["new", { render: newJobPage, section: "new" }],
  ["models", { render: modelsPage, section: "models" }],
  ["model", { render: modelPage, section: "models" }],
]);
const main = document.querySelector("main");
const forgetButton = document.querySelector("#forget");
let pageController = new AbortController();

/** Builds the argument of every page: its `root` element, a `signal` that aborts on navigation, and helpers. */
function createPageContext(signal) {
  const root = el("div", { class: "stack" });
  const alerts = el("div", { class: "alerts" });
  main.replaceChildren(alerts, root);
  const fail = (error) => {
    if (signal.aborted) return;
    if (error.reason === "BAD_KEY") askForKey();
    else show(alerts, problem(error.message));
  };
  /** Wraps an async action so that it clears the alerts when it starts, and shows its error if it fails. */
  const attempt =
    (action) =>
    async (...args) => {
      show(alerts);
      await action(...args).catch(fail);
    };
  /** Repeats `step` until it returns true or the user leaves. Retries after errors, such as a server restart. */
  const poll = async (step, pauseMs = 1000) => {
    let failed = false;
    while (!signal.aborted) {
      try {
        const done = await step();
        if (failed) show(alerts);
        failed = false;
        if (done) return;
      } catch (error) {
        fail(error);
        failed = true;
        if (/NOT_FOUND|MISSING_SCOPE/.test(error.reason)) return;
      }
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
  };
  return { root, signal, attempt, poll, reload: openPage };
}

function askForKey() {
  pageController.abort();
  const input = el("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const submit = () => {
    key.set(input.value.trim());
    openPage();
  };
  main.replaceChildren(
    empty(
      "This server needs an API key",
      key.get() ? problem("That key is not valid.") : note("It is kept in this tab until you close it."),
      form(submit, field("API key", input), el("button", { class: "primary" }, "Continue")),
    ),
  );
  input.focus();
}

function openPage() {
  pageController.abort();
  pageController = new AbortController();
  const [name, argument = ""] = location.hash.slice(2).split("/");
  const { render, section } = PAGES.get(name || "jobs") ?? {};
  for (const entry of document.querySelectorAll("nav a"))
    entry.ariaCurrent = entry.hash === `#/${section}` ? "page" : null;
  forgetButton.hidden = !key.get();
  const page = createPageContext(pageController.signal);
  if (render) page.attempt(render)(page, argument);
  else show(page.root, empty("There is no such page", link("jobs", "See the jobs")));
}

forgetButton.addEventListener("click", () => {
  key.forget();
  openPage();
});
addEventListener("hashchange", () => {
  openPage();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
openPage();
