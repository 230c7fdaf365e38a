// Refuse an oversized file before it is sent. The server checks too.
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.mostBytes) return;
  target.setCustomValidity(target.files[0]?.size > Number(target.dataset.mostBytes) ? target.dataset.tooLarge : "");
  target.reportValidity();
});
