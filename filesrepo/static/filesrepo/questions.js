// Asks what to do about names that are in use. An answered row keeps its place and size, so that nothing moves under the pointer.

export function attachQuestions(card, onAnswer) {
  const rows = card.querySelector(".items");
  const open = new Map();

  function update() {
    card.hidden = !rows.children.length;
    card.querySelector("h3 [data-count]").textContent = `(${open.size})`;
    for (const button of card.querySelectorAll("header [data-choice]")) {
      const count = offering(button.dataset.choice).length;
      button.querySelector("[data-count]").textContent = `(${count})`;
      button.classList.toggle("unseen", open.size < 2 || !count);
    }
  }

  const offering = (choice) => [...open.keys()].filter((row) => row.querySelector(`[data-choice=${choice}]`));

  function ask({ file, choice }, { existing, offered, target, warnings }) {
    const row = card.querySelector("template").content.firstElementChild.cloneNode(true);
    row.querySelector("strong").textContent = file.name;
    row.querySelector("[data-changed]").hidden = !choice;
    row.querySelector("[data-existing]").textContent = existing;
    row.querySelector("[data-existing]").parentElement.hidden = !existing;
    row.querySelector("[data-offered]").textContent = offered;
    row.querySelector("[data-warnings]").textContent = warnings.join(" ");
    if (!target) row.querySelector("[data-choice=replace]").remove();
    open.set(row, { file, target });
    rows.append(row);
    update();
  }

  function close(row, choice) {
    const button = row.querySelector(`[data-choice=${choice}]`);
    const answer = row.querySelector("[data-answer]");
    answer.textContent = card.dataset.chosen.replace("{choice}", button.textContent);
    if (button === document.activeElement) answer.focus({ preventScroll: true });
    for (const each of row.querySelectorAll("button")) each.classList.add("unseen");
    delete row.dataset.question;
    open.delete(row);
  }

  card.addEventListener("click", ({ target }) => {
    const choice = target.closest("[data-choice]")?.dataset.choice;
    if (!choice) return;
    const answered = offering(choice).filter((row) => target.closest("header") || row.contains(target));
    onAnswer(choice === "skip" ? [] : answered.map((row) => ({ ...open.get(row), choice })));
    for (const row of answered) close(row, choice);
    update();
  });

  function clearAnswered() {
    for (const row of [...rows.children]) if (!open.has(row)) row.remove();
    update();
  }

  return { ask, clearAnswered, unanswered: () => [...open.values()].map(({ file }) => file.name.toWellFormed()) };
}
