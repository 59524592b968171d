// Keeps the page current. It changes only what differs, so that focus, scrolling and typing are left alone.

const INTERVAL_MS = 2000;

/**
 * @param {Node} old
 * @param {Node} fresh
 * @returns {void}
 */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...old.childNodes]) {
    if (!keys.has(keyOf(child))) child.remove();
  }
  wanted.forEach((child, index) => {
    const present = old.childNodes[index];
    if (present && keyOf(present) === keyOf(child)) patch(present, child);
    else old.insertBefore(child, present ?? null);
  });
  while (old.childNodes.length > wanted.length) old.lastChild?.remove();
}

/**
 * A node is never turned into one with another key, so a button cannot change its meaning under a finger.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName}#${node.getAttribute("data-key") ?? ""}` : node.nodeName;
}

/** @returns {Promise<string>} What to say of the connection. */
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10 * INTERVAL_MS) });
    if (response.status === 401) return "Signed out. Reload to sign in.";
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    const shown = document.querySelector("main");
    if (fresh && shown) patch(shown, fresh);
    return fresh ? "" : "The server sent no page. This may be out of date.";
  } catch {
    return "The server does not answer. This may be out of date.";
  }
}

for (;;) {
  await new Promise((wake) => setTimeout(wake, INTERVAL_MS));
  const link = document.getElementById("link");
  if (link && !document.hidden) link.textContent = await refresh();
}
