// On a narrow screen a table's rows are stacked, so each cell is given its column's heading to show.

const narrow = matchMedia("(max-width: 800px)");

function labelCells() {
  if (!narrow.matches) return;
  for (const table of document.querySelectorAll("table:has(thead)")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("tbody td:not([colspan])")) {
      const filled = cell.childElementCount || cell.textContent.replace("—", "").trim();
      if (filled && headings[cell.cellIndex]) cell.dataset.label = headings[cell.cellIndex];
      cell.classList.toggle("blank", !filled);
    }
  }
}

labelCells();
narrow.addEventListener("change", labelCells);
for (const type of ["live:refreshed", "htmx:afterSwap", "formset:added"]) document.addEventListener(type, labelCells);
