// Figures sort by value and text by alphabet. A cell with no figure goes last in either direction.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const compare = (first, second) => {
      const [a, b] = [first.cells[heading.cellIndex], second.cells[heading.cellIndex]];
      if (!heading.classList.contains("n")) {
        return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      }
      const absent = (a.dataset.value === undefined) - (b.dataset.value === undefined);
      return absent || sign * (a.dataset.value - b.dataset.value) || 0;
    };
    body.append(...[...body.rows].sort(compare));
  });
}
