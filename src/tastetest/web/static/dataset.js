// Saving some cases as a new dataset file.

import { button, h, plural, replace } from "dom";
import { showDialog } from "keys";

export function saveDataset(selection, cases) {
  const name = h("input", { required: true, placeholder: "hard_cases", autofocus: true });
  const problem = h("p", { class: "problem", role: "alert" });
  showDialog(`Save ${plural(cases.length, "case")} as a dataset`, (close) => {
    async function save(event) {
      event.preventDefault();
      try {
        const { path } = await selection.ask("dataset", { cases, name: name.value });
        replace(form, h("p", {}, "Saved as ", h("code", {}, path), ". Run it by giving that path to ", h("code", {}, "--dataset"), "."), button("Close", null, close));
        form.querySelector("button").focus();
      } catch (error) {
        replace(problem, error.message);
      }
    }
    const form = h("form", { onsubmit: save },
      h("label", {}, "File name", name), problem,
      h("p", { class: "toolbar" }, h("button", { class: "primary" }, "Save"), button("Cancel", null, close)));
    return [form];
  });
}
