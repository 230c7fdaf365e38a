// Starts the page's drop zone, and cancels a file when asked. The server draws the list of files.

import { request } from "./tus.js";
import { attach } from "./uploader.js";

// Where there is a files panel, only it shows uploads, and drawing the rest of the page again would slow them.
const watcher = () => document.querySelector("#files #file-status") ?? document.body;
export const changed = () => watcher().dispatchEvent(new Event("live:refresh", { bubbles: true }));

// The drop zone may arrive with a live update.
let box;
function findDropZone() {
  if (!box && (box = document.getElementById("uploader"))) attach(box, changed);
}
findDropZone();
document.addEventListener("live:refreshed", findDropZone);

document.addEventListener("click", ({ target }) => {
  const url = target.closest("[data-cancel-upload]")?.dataset.cancelUpload;
  if (url) request("DELETE", url).then(changed);
});
