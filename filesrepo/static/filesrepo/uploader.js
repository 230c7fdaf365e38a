// The drop zone: offers files to the portal, and sends what was admitted. The server draws how far they have come.

import { attachQuestions } from "./questions.js";
import { askedWait, passing, readable, request, send, sleep } from "./tus.js";

// Browsers allow six connections to a host, and the page needs some for itself.
const AT_ONCE = 4;
const PER_OFFER = 500;
// Small files travel together: a request for each would cost more than its bytes.
const BUNDLE = { files: 25, bytes: 1 << 20 };
const [REPORT_EVERY, REPORT_TIMEOUT] = [3000, 15_000];
const NAMES_SHOWN = 5;

const randomKey = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16)).join("");
const sentence = (answer) => (answer.getResponseHeader("Content-Type")?.startsWith("text/plain") && answer.responseText) || "";

export function attach(box, changed) {
  const words = box.dataset;
  const [status, refusalList] = ["status", "refusals"].map((id) => box.querySelector(`#upload-${id}`));
  const questions = attachQuestions(box.querySelector("#upload-questions"), offer);
  const page = randomKey();
  const queue = [];
  // The ids of the uploads that are queued here or being sent.
  const held = new Set();
  // Whatever is being tried again -> why.
  const troubles = new Map();
  // A reason -> the names of the files that it stopped.
  const refusals = new Map();
  let [senders, checking, reportDue, drop] = [0, 0, 0, ""];

  const busy = () => senders || checking || questions.anyOpen();

  function showStatus(source, trouble) {
    if (trouble) troubles.set(source, trouble);
    else troubles.delete(source);
    const [first] = troubles.values();
    const text = first ?? (checking ? words.checking : "");
    status.hidden = !text;
    status.className = `notice ${first ? "warn" : "busy"}`;
    if (status.textContent !== text) status.textContent = text;
  }

  function refuse(names, why) {
    refusals.set(why, [...(refusals.get(why) ?? []), ...names]);
    showRefusals();
  }

  function showRefusals() {
    refusalList.hidden = !refusals.size;
    refusalList.replaceChildren(...[...refusals].map(([why, names]) => {
      const more = names.length > NAMES_SHOWN ? ` ${words.more.replace("{count}", names.length - NAMES_SHOWN)}` : "";
      const textContent = `${names.slice(0, NAMES_SHOWN).join(", ")}${more}: ${why}`;
      return Object.assign(document.createElement("li"), { className: "error", textContent });
    }));
  }

  // Only a redirect to the sign-in page answers these requests with a page and a 200.
  const whyRefused = (answer) =>
    sentence(answer) || { 200: words.signedOut, 401: words.signedOut, 403: words.forbidden, 404: words.gone }[answer.status] || words.refused;
  const whyWaiting = (answer) => sentence(answer) || words.offline;

  // Tells the portal which uploads this page holds, or with null that it is being left.
  async function report(ids = [...held]) {
    reportDue = Infinity;
    const headers = { "X-CSRFToken": document.body.dataset.csrf, "Content-Type": "application/json" };
    const options = { method: "POST", headers, body: JSON.stringify({ page, held: ids }), keepalive: !ids, redirect: "manual" };
    await fetch(words.report, { ...options, signal: AbortSignal.timeout(REPORT_TIMEOUT) }).catch(() => {});
    reportDue = performance.now() + REPORT_EVERY;
  }

  // Progress calls this too, since a hidden tab's timers run only once a minute.
  const keepReporting = () => held.size && performance.now() > reportDue && report();

  async function verdictsOn(items) {
    const files = items.map(({ file, choice, target }) => (
      { name: file.name.toWellFormed(), size: file.size, mime: file.type, version: String(file.lastModified), choice, target, drop }
    ));
    for (;;) {
      const answer = await request("POST", words.offer, { "Content-Type": "application/json" }, JSON.stringify({ files }));
      showStatus(items, passing(answer) && whyWaiting(answer));
      if (answer.status === 200 && answer.getResponseHeader("Content-Type") === "application/json") return JSON.parse(answer.responseText).files;
      if (!passing(answer)) {
        refuse(files.map(({ name }) => name), whyRefused(answer));
        return [];
      }
      await sleep(askedWait(answer) || 2);
    }
  }

  async function offer(items) {
    checking++;
    showStatus();
    for (let start = 0; start < items.length; start += PER_OFFER) {
      const some = items.slice(start, start + PER_OFFER);
      for (const [index, verdict] of (await verdictsOn(some)).entries()) {
        const { file } = some[index];
        if (verdict.refusal) refuse([file.name], verdict.refusal);
        else if (!verdict.url) questions.ask(some[index], verdict);
        else if (!held.has(verdict.id)) {
          held.add(verdict.id);
          queue.push({ file, ...verdict });
        }
      }
      while (senders < AT_ONCE && queue.length) sendQueued();
      report().then(changed);
    }
    checking--;
    showStatus();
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
    return (await request("POST", url, { "Content-Type": "application/octet-stream" }, body, keepReporting)).status === 204;
  }

  async function sendOne(file, url, offset) {
    const onTrouble = (answer) => showStatus(url, answer && whyWaiting(answer));
    const refusal = await send(file, url, offset, { onTrouble, onProgress: keepReporting });
    showStatus(url);
    if (refusal) refuse([file.name], (await readable(file)) ? whyRefused(refusal) : words.unreadable);
  }

  async function sendQueued() {
    senders++;
    while (queue.length) {
      const items = takeBundle();
      const bundled = items.length > 1;
      if (!bundled || !(await sendBundle(items))) {
        for (const { file, url, offset } of items) await sendOne(file, url, bundled ? null : offset);
      }
      for (const { id } of items) held.delete(id);
    }
    if (!--senders) report().then(changed);
  }

  async function take(files, folders = []) {
    // Files that are chosen before a drop has finished belong to it.
    if (!busy()) drop = document.getElementById("drop")?.dataset.unfinished || randomKey();
    questions.clearAnswered();
    refusals.clear();
    showRefusals();
    if (folders.length) refuse(folders, words.unreadable);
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

  setInterval(keepReporting, 1000);
  addEventListener("beforeunload", (event) => busy() && event.preventDefault());
  addEventListener("pagehide", () => held.size && report(null));
}
