// The drop zone: offers files to the portal, asks about names in use, and sends what was admitted.

import { passing, readable, request, send, sleep } from "./tus.js";

// Browsers allow six connections to a host, and the page needs some for itself.
const AT_ONCE = 4;
const PER_OFFER = 500;
// Small files travel together: a request for each would cost more than its bytes.
const BUNDLE = { files: 25, bytes: 1 << 20 };

export function attach(box, changed) {
  const words = box.dataset;
  const [status, refusals, questions] = ["status", "refusals", "questions"].map((id) => box.querySelector(`#upload-${id}`));
  const queue = [];
  const taken = new Set();
  const asked = new Map();
  let [senders, checking, done, total, trouble] = [0, 0, 0, 0, ""];

  function report(problem = trouble) {
    trouble = problem;
    if (!senders) done = total = 0;
    status.hidden = !senders && !checking;
    status.className = `notice ${trouble ? "warn" : "busy"}`;
    status.textContent = trouble || (senders ? words.sending.replace("{done}", done).replace("{total}", total) : words.checking);
  }

  function refuse(name, why) {
    refusals.hidden = false;
    refusals.append(Object.assign(document.createElement("li"), { className: "error", textContent: name ? `${name}: ${why}` : why }));
  }

  const sentence = (answer) => (answer.getResponseHeader("Content-Type")?.startsWith("text/plain") && answer.responseText) || "";

  async function verdictsOn(items) {
    const files = items.map(({ file, choice, target }) => (
      { name: file.name.toWellFormed(), size: file.size, mime: file.type, version: String(file.lastModified), choice, target }
    ));
    for (;;) {
      const answer = await request("POST", words.offer, { "Content-Type": "application/json" }, JSON.stringify({ files }));
      if (answer.getResponseHeader("Content-Type") === "application/json") return JSON.parse(answer.responseText).files;
      if (!passing(answer)) {
        refuse("", sentence(answer) || words.refused);
        return [];
      }
      report(sentence(answer) || words.offline);
      await sleep(Number(answer.getResponseHeader("Retry-After")) || 2);
    }
  }

  async function offer(items) {
    checking++;
    report();
    for (let start = 0; start < items.length; start += PER_OFFER) {
      const some = items.slice(start, start + PER_OFFER);
      for (const [index, verdict] of (await verdictsOn(some)).entries()) {
        const { file } = some[index];
        if (verdict.refusal) refuse(file.name, verdict.refusal);
        else if (!verdict.url) ask(file, verdict);
        else if (!taken.has(verdict.url)) {
          taken.add(verdict.url);
          queue.push({ file, ...verdict });
          total++;
        }
      }
      while (senders < AT_ONCE && queue.length) sendQueued();
      report("");
      changed();
    }
    checking--;
    report();
  }

  function takeBundle() {
    let [count, bytes] = [0, 0];
    for (const { file, offset } of queue.slice(0, BUNDLE.files)) {
      if (offset !== 0 || !file.size || (bytes += file.size) > BUNDLE.bytes) break;
      count++;
    }
    return queue.splice(0, count || 1);
  }

  async function sendBundle(items) {
    const url = `${words.bundle}?uploads=${items.map(({ id }) => id)}`;
    const body = new Blob(items.map(({ file }) => file));
    return (await request("POST", url, { "Content-Type": "application/octet-stream" }, body)).status === 204;
  }

  async function sendQueued() {
    senders++;
    while (queue.length) {
      const items = takeBundle();
      const bundled = items.length > 1;
      if (!bundled || !(await sendBundle(items))) {
        for (const { file, url, offset } of items) {
          const refusal = await send(file, url, bundled ? null : offset, (offline) => report(offline ? words.offline : ""));
          if (refusal) refuse(file.name, (await readable(file)) ? sentence(refusal) || words.refused : words.unreadable);
        }
      }
      for (const { url } of items) taken.delete(url);
      done += items.length;
      report("");
    }
    if (!--senders) changed();
    report();
  }

  function ask(file, { existing, offered, target, warnings }) {
    const row = box.querySelector("template").content.firstElementChild.cloneNode(true);
    row.querySelector("strong").textContent = file.name;
    row.querySelector("[data-existing]").textContent = existing;
    row.querySelector("[data-offered]").textContent = offered;
    row.querySelector(".help").hidden = !existing;
    row.querySelector("[data-warnings]").textContent = warnings.join(" ");
    if (!target) row.querySelector("[data-choice=replace]").remove();
    asked.set(row, { file, target });
    questions.querySelector(".items").append(row);
    showQuestions();
  }

  function showQuestions() {
    questions.hidden = !asked.size;
    questions.querySelector("[data-all]").hidden = asked.size < 2;
  }

  questions.addEventListener("click", ({ target }) => {
    const { choice } = target.dataset;
    if (!choice) return;
    const only = target.closest("[data-question]");
    const rows = (only ? [only] : [...asked.keys()]).filter((row) => row.querySelector(`[data-choice=${choice}]`));
    if (choice !== "skip") offer(rows.map((row) => ({ ...asked.get(row), choice })));
    for (const row of rows) {
      asked.delete(row);
      row.remove();
    }
    showQuestions();
  });

  async function take(files, folders = []) {
    refusals.replaceChildren();
    refusals.hidden = true;
    for (const name of folders) refuse(name, words.unreadable);
    await offer(files.filter((file) => !folders.includes(file.name)).map((file) => ({ file })));
  }

  box.querySelector("input").addEventListener("change", ({ target }) => {
    take([...target.files]);
    target.value = "";
  });

  // The whole page takes a drop: a near miss would otherwise open the file and end the uploads.
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      const { types, files, items } = event.dataTransfer;
      if (!types.includes("Files")) return;
      event.preventDefault();
      box.classList.toggle("dragging", type === "dragover");
      if (type !== "drop") return;
      const entries = [...items].map((item) => item.webkitGetAsEntry());
      take([...files], entries.filter((entry) => entry?.isDirectory).map((entry) => entry.name));
    });
  }

  addEventListener("beforeunload", (event) => senders && event.preventDefault());
}
