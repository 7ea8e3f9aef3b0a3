// Keeps the parts of a page that are marked data-live current. Forms outside them keep what was typed.

const PERIOD_MS = 2000;
const address = new URL(location.href);
address.searchParams.delete("token");
address.searchParams.delete("said");
history.replaceState(null, "", address);

/** @type {Map<string, string>} */
const shown = new Map();

/** @param {Document} fresh */
function show(fresh) {
  const main = document.querySelector("main");
  // A page that was loading, forbidden or gone has no parts yet.
  const isSamePage = main?.dataset.state === "shown" && fresh.querySelector("main")?.dataset.state === "shown";
  for (const part of fresh.querySelectorAll(isSamePage ? "[data-live]" : "#outage, main")) {
    const old = document.getElementById(part.id);
    const isInUse = old?.contains(document.getSelection()?.anchorNode ?? null) && !document.getSelection()?.isCollapsed;
    if (!old || isInUse || (shown.get(part.id) ?? old.outerHTML) === part.outerHTML) continue;
    const focused = old.contains(document.activeElement) ? document.activeElement : null;
    shown.set(part.id, part.outerHTML);
    old.replaceWith(part);
    const selector = focused?.id ? `#${CSS.escape(focused.id)}` : `[href="${CSS.escape(focused?.getAttribute("href") ?? "")}"]`;
    const again = part.querySelector(selector);
    if (again instanceof HTMLElement) again.focus({ preventScroll: true });
  }
}

async function refresh() {
  let isStopped = false;
  try {
    if (!document.hidden) {
      const response = await fetch(address);
      isStopped = response.status === 401;
      if (!isStopped) show(new DOMParser().parseFromString(await response.text(), "text/html"));
    }
  } catch {
    isStopped = true;
  }
  document.getElementById("stopped")?.toggleAttribute("hidden", !isStopped);
  setTimeout(refresh, PERIOD_MS);
}

setTimeout(refresh, PERIOD_MS);
