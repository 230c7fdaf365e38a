// What the file pages do beyond their markup. The server draws all progress; this adds the pace.

import { attach } from "./uploader.js";

const byId = (id) => document.getElementById(id);
const changed = () => document.body.dispatchEvent(new Event("files-changed"));
const reloadList = () => htmx.ajax("GET", location.href, { source: "#live", target: "#live", select: "#live", swap: "outerHTML" });
const amount = (value, unit, digits = 0) =>
  value.toLocaleString(document.documentElement.lang, { style: "unit", unit, maximumFractionDigits: digits });

// The drop zone may arrive with a live update, once its tenant exists.
let uploader;
function findUploader() {
  if (!uploader && (uploader = byId("uploader"))) attach(uploader, changed);
}
findUploader();

// Each bar's readings of the last few seconds.
let readings = new Map();

function showPace() {
  const [before, now] = [readings, performance.now()];
  readings = new Map();
  for (const bar of document.querySelectorAll(".legs progress")) {
    const kept = (before.get(bar.id) ?? []).filter(({ at, value }) => now - at < 6000 && value <= bar.value);
    readings.set(bar.id, [...kept, { at: now, value: bar.value }]);
    const rate = kept.length && now - kept[0].at > 500 ? (1000 * (bar.value - kept[0].value)) / (now - kept[0].at) : 0;
    const parts = [amount(Math.floor(100 * bar.position), "percent")];
    if (rate && bar.position < 1) {
      const left = (bar.max - bar.value) / rate;
      const time = left < 120 ? amount(Math.ceil(left), "second") : amount(left / 60, "minute");
      parts.push(rate < 2 ** 20 ? amount(rate / 2 ** 10, "kilobyte-per-second") : amount(rate / 2 ** 20, "megabyte-per-second", 1));
      parts.push(bar.closest(".legs").dataset.left.replace("{time}", time));
    }
    bar.previousElementSibling.textContent = parts.join(" · ");
  }
}

let stamp = byId("file-status")?.dataset.stamp;
showPace();

document.addEventListener("htmx:afterSwap", () => {
  findUploader();
  showPace();
  const latest = byId("file-status")?.dataset.stamp;
  if (latest !== stamp && byId("changelist")) reloadList();
  stamp = latest;
});

document.body.addEventListener("files-changed", () => byId("file-status") || reloadList());

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = document.body.dataset.csrf;
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") for (const box of document.querySelectorAll(".action-select")) box.checked = target.checked;
});

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-download]");
  if (!button) return;
  const options = { method: "POST", headers: { "X-CSRFToken": document.body.dataset.csrf } };
  const { secret, error } = await fetch(button.dataset.download, options).then((r) => r.json()).catch(() => ({}));
  const problem = byId("download-problem");
  problem.hidden = Boolean(secret);
  problem.textContent = error || problem.dataset.text;
  if (secret) location.assign(secret);
});
