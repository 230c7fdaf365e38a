// Gives each cell its column's heading: to show when a narrow screen stacks the rows, and to name a field in it.

function labelCells() {
  for (const table of document.querySelectorAll("table:has(thead)")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("tbody td:not([colspan])")) {
      const heading = headings[cell.cellIndex];
      const filled = cell.childElementCount || cell.textContent.replace("—", "").trim();
      cell.classList.toggle("blank", !filled);
      if (!filled || !heading) continue;
      cell.dataset.label = heading;
      for (const field of cell.querySelectorAll("input:not([type=hidden]), select")) field.ariaLabel ??= heading;
    }
  }
}

labelCells();
for (const type of ["live:refreshed", "htmx:afterSwap", "formset:added"]) document.addEventListener(type, labelCells);
