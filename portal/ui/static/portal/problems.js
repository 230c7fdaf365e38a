// The strips that say why the page may be out of date ("refresh"), or why a press did nothing ("press").

const KINDS = { 0: "offline", 401: "signed-out", 403: "forbidden", 404: "gone", 413: "too-large", 502: "offline", 503: "offline", 504: "offline" };

export const leadsToSignIn = (address) => new URL(address, location.href).pathname === document.body.dataset.signIn;
export const isSignedOut = () => Boolean(document.querySelector("[data-problem=signed-out]:not([hidden])"));

// Shows the strip for an HTTP status, 0 being no answer. A success clears it.
export function report(cause, status) {
  const kind = status >= 200 && status < 400 ? "" : (KINDS[status] ?? "failed");
  if (cause === "press" && kind === "signed-out") return report("refresh", status);
  for (const strip of document.querySelectorAll(`#problems [data-cause=${cause}]`)) strip.hidden = strip.dataset.problem !== kind;
}
