// What every form and button does: it is sent once, shows its errors, and outlives a change of language or a new sign-in.

import { isSignedOut, leadsToSignIn, report } from "./problems.js";

const BUTTONS = "button, .button, [type=submit]";
// After this a second press is let through. The server answers it with the first one's result.
const PATIENCE_MS = 3000;

// Sending once

let pressed = { at: -Infinity };
let answeredPosts = 0;
export const isLeaving = () => performance.now() - pressed.at < PATIENCE_MS;

// The second click of a double click would land on whatever the first one has put there, even on the next page.
document.addEventListener("click", (event) => {
  const button = event.target.closest(BUTTONS);
  if (!button || button.matches("[data-repeatable]") || (event.detail < 2 && !button.matches(".htmx-request"))) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, true);

addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
  const changesLanguage = submitter?.name === "language";
  if (isLeaving() && pressed.form === form && pressed.submitter === submitter) return event.preventDefault();
  if (isSignedOut() && !changesLanguage && hasUnsentInput()) {
    document.querySelector("[data-problem=signed-out] a").focus();
    return event.preventDefault();
  }
  pressed = { form, submitter, at: performance.now() };
  if (changesLanguage || form.closest("main")) keepInput(changesLanguage);
});

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = document.body.dataset.csrf;
  // The page keeps its token, so this tells a new press from a repeat of one that got no answer.
  detail.headers["X-Press"] = answeredPosts;
});

document.addEventListener("htmx:beforeOnLoad", (event) => {
  const { xhr, requestConfig } = event.detail;
  if (requestConfig.verb !== "get") answeredPosts += 1;
  const address = xhr.getResponseHeader("HX-Redirect");
  if (address && leadsToSignIn(address) && hasUnsentInput()) {
    event.preventDefault();
    report("press", 401);
  }
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  report(detail.requestConfig.verb === "get" ? "refresh" : "press", detail.successful ? 200 : detail.xhr.status);
});

// Tokens

const csrfCookie = () => document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
let tokensMadeFor = csrfCookie();

// Signing in changes the cookie, which voids the tokens of every open page.
export function renewTokens(token) {
  if (tokensMadeFor === csrfCookie()) return;
  tokensMadeFor = csrfCookie();
  document.body.dataset.csrf = token;
  for (const input of document.getElementsByName("csrfmiddlewaretoken")) input.value = token;
}

// A page that Back has brought out of the browser's memory has spent its tokens.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// Keeping what was typed

const fields = () => [...document.querySelectorAll("main form[method=post] :is(input, select, textarea)[name]:not([type=hidden], [type=submit], .action-select)")];
const isTick = (field) => field.matches("[type=checkbox], [type=radio]");
const fieldKey = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);
// A form marked data-draft is kept on the server instead.
const mayBeSecret = (field) => field.matches("[type=password], [type=file], [autocomplete=off], [autocomplete*=password], [autocomplete=one-time-code], [data-draft] *");
let typed = false;

document.addEventListener("input", ({ target }) => (typed ||= fields().includes(target)));
export const hasUnsentInput = () => typed || Boolean(document.querySelector("[data-draft], [aria-invalid=true]"));

// Notes the fields that hold no secret, for this tab and only until its next page.
function keepInput(changesLanguage) {
  if (!hasUnsentInput() || !document.body.dataset.user) return;
  const values = fields().filter((field) => !mayBeSecret(field)).map((field) => [fieldKey(field), isTick(field) ? field.checked : field.value]);
  sessionStorage.keptInput = JSON.stringify({ user: document.body.dataset.user, path: location.pathname, interrupted: changesLanguage, values });
}

function restoreInput() {
  const kept = JSON.parse(sessionStorage.keptInput ?? "null");
  if (!kept) return;
  if (!document.body.dataset.user) return (sessionStorage.keptInput = JSON.stringify({ ...kept, interrupted: true }));
  delete sessionStorage.keptInput;
  if (!kept.interrupted || kept.user !== document.body.dataset.user || kept.path !== location.pathname) return;
  for (const [key, value] of kept.values) {
    const find = () => fields().find((field) => fieldKey(field) === key);
    // The stock admin's inline rows exist only once they have been added.
    if (!find()) document.querySelector(".add-row a")?.click();
    if (find()) find()[isTick(find()) ? "checked" : "value"] = value;
  }
  typed = true;
}

// Errors

function showFirstError(within) {
  const target = [...within.querySelectorAll("[aria-invalid=true], form :is(.errorlist, .errornote, .notice.bad)")].find((each) => each.checkVisibility());
  if (!target) return;
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView({ block: "center" });
}

document.addEventListener("htmx:afterSwap", ({ target, detail }) => detail.requestConfig?.verb === "post" && showFirstError(target));
addEventListener("load", () => {
  restoreInput();
  if (!document.querySelector("#live")) showFirstError(document);
});
