// The lab's script: form submission with the write key, live updates and keyboard grading.

/** The localStorage item with the write key. Unlike a cookie, it is private to one port. */
const WRITE_KEY_ITEM = "dsh-eval-key";

/** @type {<T extends Element = HTMLElement>(selector: string, root?: ParentNode) => T[]} */
const queryAll = (selector, root = document) => Array.from(root.querySelectorAll(selector));

/** @type {(name: string, value: string) => void} */
function savePreference(name, value) {
  // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API needs a secure context.
  document.cookie = `dsh_eval_${name}=${value}; Path=/; Max-Age=31536000; SameSite=Lax`;
}

/**
 * Posts a form. An error is displayed in the form, which retains its input.
 * @param {HTMLFormElement} form
 */
async function submitForm(form) {
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  for (const alert of queryAll("[role=alert]", form)) alert.remove();
  let errorMessage = document.body.dataset.offline;
  try {
    const body = new URLSearchParams(Array.from(new FormData(form), ([name, value]) => [name, String(value)]));
    const headers = { "x-lab-key": localStorage.getItem(WRITE_KEY_ITEM) ?? "" };
    const response = await fetch(form.action, { method: "POST", headers, body });
    const responseText = await response.text();
    if (response.ok) return navigateAfterSubmit(form, responseText);
    errorMessage = responseText;
  } catch {
    // The service is unreachable, which the default message reports.
  }
  form.ariaBusy = null;
  form.append(Object.assign(document.createElement("p"), { role: "alert", textContent: errorMessage }));
}

/** @type {(form: HTMLFormElement, responseText: string) => void} */
function navigateAfterSubmit(form, responseText) {
  let next = responseText;
  if ("signIn" in form.dataset) {
    localStorage.setItem(WRITE_KEY_ITEM, responseText);
    next = location.pathname === "/lab/sign-in" ? "/" : "";
  } else if ("signOut" in form.dataset) {
    localStorage.removeItem(WRITE_KEY_ITEM);
  }
  if (next) location.assign(next);
  else location.reload();
}

/** @param {ParentNode} element */
function localiseTimes(element) {
  const format = new Intl.DateTimeFormat(document.documentElement.lang, { dateStyle: "medium", timeStyle: "short" });
  for (const time of queryAll("time", element)) {
    time.textContent = format.format(new Date(time.getAttribute("datetime") ?? ""));
  }
}

/** Refreshes the elements marked `data-live`, until the page has none. */
function pollLiveElements() {
  const intervalMs = queryAll("[data-live]")[0]?.dataset.live;
  if (!intervalMs) return;
  setTimeout(async () => {
    const response = document.hidden ? null : await fetch(location.href).catch(() => null);
    const updated = new DOMParser().parseFromString(
      response?.ok ? await response.text().catch(() => "") : "",
      "text/html",
    );
    localiseTimes(updated);
    for (const element of queryAll("[data-live]")) replaceLiveElement(element, updated.getElementById(element.id));
    pollLiveElements();
  }, Number(intervalMs));
}

/** @type {(element: HTMLElement, updated: HTMLElement | null) => void} */
function replaceLiveElement(element, updated) {
  const isInUse = element.querySelector("[aria-busy], details[open], input:focus");
  if (!updated || isInUse || updated.isEqualNode(element)) return;
  const controls = "a, button, summary";
  const focusedIndex = queryAll(controls, element).findIndex((control) => control.matches(":focus"));
  const scrollOffsets = queryAll(".scroll", element).map((container) => container.scrollLeft);
  element.replaceWith(updated);
  for (const [index, container] of queryAll(".scroll", updated).entries()) {
    container.scrollLeft = scrollOffsets[index] ?? 0;
  }
  queryAll(controls, updated)[focusedIndex]?.focus({ preventScroll: true });
}

/** @param {HTMLFormElement} form */
function gradeByKeyboard(form) {
  const criteria = queryAll(".criterion", form);
  criteria[0]?.focus({ preventScroll: true });
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const index = Math.max(
      0,
      criteria.findIndex((criterion) => criterion.contains(target)),
    );
    const [current, next] = criteria.slice(index);
    if (target.matches("input:not([type=radio])")) {
      if (event.key === "Escape") current.focus();
      if (event.key !== "Enter" || !form.contains(target) || !next) return;
      next.focus();
    } else if (event.key === "j" || event.key === "k") {
      criteria[index + (event.key === "j" ? 1 : -1)]?.focus();
    } else if (event.key === "p" || event.key === "f") {
      queryAll(`[data-key=${event.key}]`, current)[0].click();
      queryAll("[name^=evidence]", current)[0].focus();
    } else if (event.key === "s") {
      queryAll("[data-key=s]", form)[0].click();
    } else if (event.key === "Enter" && target === current) {
      form.requestSubmit();
    } else return;
    event.preventDefault();
  });
}

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.method !== "post") return;
  event.preventDefault();
  submitForm(form);
});

for (const button of queryAll("[data-language]")) {
  button.onclick = () => {
    savePreference("lang", button.dataset.language ?? "");
    const url = new URL(location.href);
    url.searchParams.delete("lang");
    history.replaceState(null, "", url);
    location.reload();
  };
}

queryAll("[data-switch-theme]")[0].onclick = () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  savePreference("theme", root.theme);
};

for (const details of queryAll("details[data-load]")) {
  const loadContent = async () => {
    const response = await fetch(details.dataset.load ?? "");
    // The service has sanitised it.
    if (response.ok) queryAll(".markdown", details)[0].innerHTML = await response.text();
  };
  details.addEventListener("toggle", loadContent, { once: true });
}

for (const form of /** @type {HTMLFormElement[]} */ (queryAll("[data-sign-in]"))) {
  const signInWithLink = () => {
    if (location.hash.length <= "#main".length) return;
    form.token.value = location.hash.slice(1);
    history.replaceState(null, "", location.pathname);
    submitForm(form);
    form.reset();
  };
  addEventListener("hashchange", signInWithLink);
  signInWithLink();
}

for (const form of /** @type {HTMLFormElement[]} */ (queryAll("[data-grade]"))) gradeByKeyboard(form);
localiseTimes(document);
pollLiveElements();
