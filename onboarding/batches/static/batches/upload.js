// Refuse an oversized file before it is sent. The server checks too.
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.maxBytes) return;
  target.setCustomValidity(target.files[0]?.size > Number(target.dataset.maxBytes) ? target.dataset.tooLarge : "");
  target.reportValidity();
});
