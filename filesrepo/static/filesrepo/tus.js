// Sends one file to its tus URL. Whatever goes wrong, it asks the server how far it got and goes on from there.

const SILENCE = 30_000;
// The last megabytes may still be in the system's buffers when the browser counts them as sent.
const SILENCE_AFTER_BODY = 90_000;
let chunkSize = 64 << 20;

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// Resolves with the finished request, whose status is 0 if no answer came.
export function request(method, url, headers, body, onProgress = () => {}) {
  return new Promise((resolve) => {
    const xhr = new XMLHttpRequest();
    let watchdog;
    const abortAfter = (silence) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => xhr.abort(), silence);
    };
    xhr.open(method, url);
    const all = { "Tus-Resumable": "1.0.0", "X-CSRFToken": document.body.dataset.csrf, ...headers };
    for (const [name, value] of Object.entries(all)) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = ({ loaded, total }) => {
      abortAfter(loaded < total ? SILENCE : SILENCE_AFTER_BODY);
      onProgress();
    };
    xhr.onloadend = () => {
      clearTimeout(watchdog);
      resolve(xhr);
    };
    abortAfter(SILENCE);
    xhr.send(body);
  });
}

export const retryable = ({ status }) => [0, 408, 429, 500, 502, 503, 504].includes(status);
export const retryAfter = (answer) => Number(answer.getResponseHeader("Retry-After"));
export const readable = (file) => file.slice(0, 1).arrayBuffer().then(() => true, () => false);

// Returns nothing once the file has arrived or was cancelled, and otherwise the request that was refused.
// `onTrouble` gets each failed request that will be tried again, and null when one succeeds.
export async function send(file, url, offset, { onTrouble, onProgress }) {
  let [failures, untried] = [0, true];
  while (offset !== file.size) {
    const headers = { "Upload-Offset": offset, "Content-Type": "application/offset+octet-stream" };
    // Browsers read a whole file straight from the disk, far faster than a slice, so the first try sends all of it.
    const chunk = offset === null ? null : offset === 0 && untried ? file : file.slice(offset, offset + chunkSize);
    untried = false;
    const answer = await (chunk ? request("PATCH", url, headers, chunk, onProgress) : request("HEAD", url));
    const reached = answer.getResponseHeader("Upload-Offset");
    offset = reached === null ? null : Number(reached);
    if (reached !== null) {
      if (chunk) failures = 0;
      onTrouble(null);
    } else if (answer.status === 410) {
      return;
    } else if (answer.status === 413 && chunkSize > 1 << 19) {
      // A proxy on the way limits the size of a request.
      chunkSize /= 2;
    } else if ((retryable(answer) || answer.status === 409) && (await readable(file))) {
      onTrouble(answer.status === 409 ? null : answer);
      await sleep(retryAfter(answer) || Math.min(0.25 * 2 ** failures++, 3));
    } else {
      return answer;
    }
  }
}
