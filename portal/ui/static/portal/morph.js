// Makes part of a page match the server's new markup, touching only what differs.
// What stays keeps its focus, selection, typing, ticks and scroll. A control is kept only while it does the same thing.

const IDENTITY = ["id", "name", "href", "action", "formaction", "hx-post", "data-action"];
const LANDMARKS = "[id], a[href], form[action], button, [type=checkbox]";

function identity(element) {
  const value = element.matches("button, option, [type=submit], [type=checkbox], [type=radio]") ? element.getAttribute("value") : "";
  return [element.tagName, value, ...IDENTITY.map((name) => element.getAttribute(name))].join("\n");
}

// A row is known by its first link or control, so that it is followed when other rows come and go.
function contents(element) {
  const landmark = element.querySelector(LANDMARKS);
  return landmark ? identity(landmark) : element.textContent;
}

// Each new child's old counterpart, found by ever looser likeness.
function pairChildren(old, fresh) {
  const [pairs, unused] = [new Map(), new Set(old.children)];
  for (const likeness of [contents, (element) => element.getAttribute("class"), () => ""]) {
    const key = (element) => `${identity(element)}\n${likeness(element)}`;
    const candidates = new Map();
    for (const child of unused) candidates.set(key(child), [...(candidates.get(key(child)) ?? []), child]);
    for (const child of fresh.children) {
      const match = !pairs.has(child) && candidates.get(key(child))?.shift();
      if (unused.delete(match)) pairs.set(child, match);
    }
  }
  return { pairs, unused };
}

function updateChildren(old, fresh) {
  const { pairs, unused } = pairChildren(old, fresh);
  for (const child of unused) child.remove();
  let cursor = old.firstChild;
  const dropTextAhead = () => {
    while (cursor && !(cursor instanceof Element)) {
      const text = cursor;
      cursor = cursor.nextSibling;
      text.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const match = pairs.get(child);
    if (match) {
      dropTextAhead();
      if (match === cursor) cursor = cursor.nextSibling;
      else old.insertBefore(match, cursor);
      update(match, child);
    } else if (child instanceof Text && cursor instanceof Text) {
      if (cursor.data !== child.data) cursor.data = child.data;
      cursor = cursor.nextSibling;
    } else old.insertBefore(child, cursor);
  }
  dropTextAhead();
}

function update(old, fresh) {
  // The token names one sending of its form, so a second press must carry the same one.
  if (old.matches("[hx-preserve], [name=csrfmiddlewaretoken]") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  updateChildren(old, fresh);
}

export function morph(old, fresh) {
  const preserved = old.querySelectorAll("[hx-preserve][id]");
  const focused = document.activeElement;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const selected = isCollapsed ? "" : String(getSelection());
  update(old, fresh);

  // An element that had to move has lost these.
  for (const element of preserved) if (!element.isConnected) document.getElementById(element.id)?.replaceWith(element);
  if (document.activeElement !== focused) {
    const successors = [focused, ...old.querySelectorAll(focused.tagName)].filter((each) => each.isConnected && sameAction(each, focused));
    successors[0]?.focus({ preventScroll: true });
  }
  const holds = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  if (selected && selected !== String(getSelection()) && holds(anchorNode, anchorOffset) && holds(focusNode, focusOffset)) {
    getSelection().setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  }
}

export const sameAction = (one, other) => identity(one) === identity(other) && one.form?.getAttribute("action") === other.form?.getAttribute("action");
