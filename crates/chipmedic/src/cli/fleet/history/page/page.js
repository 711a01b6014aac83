// @ts-check
"use strict";

const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
const story = /** @type {HTMLElement} */ (document.getElementById("story"));
const find = /** @type {HTMLInputElement} */ (document.getElementById("find"));

/**
 * Shows a template in the dialog.
 * @param {string} id
 * @param {string} [heading] For the template that has none.
 */
function show(id, heading) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(id));
  story.replaceChildren(template.content.cloneNode(true));
  story.querySelector("h2")?.append(heading ?? "");
  dialog.showModal();
  story.scrollTop = 0;
}

document.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  // A device with no story of its own has its node's, if there is one.
  const isQuiet = target.matches(".node .cells > i");
  const teller = isQuiet ? target.closest(".node")?.firstElementChild : target;
  const number = teller?.getAttribute("data-story");
  if (number) {
    show(`story-${number}`);
  } else if (isQuiet) {
    show("quiet", target.title);
  } else if (target === dialog || target.id === "close") {
    // The story fills the dialog, so a click on the dialog itself is one on its backdrop.
    dialog.close();
  }
});

find.addEventListener("input", () => {
  const wanted = find.value.trim().toLowerCase();
  for (const node of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".node"))) {
    node.hidden = !node.firstElementChild?.textContent?.toLowerCase().includes(wanted);
  }
});
