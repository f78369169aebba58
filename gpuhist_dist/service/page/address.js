// The view is kept in the address, after the #. A tab also remembers where in each view it was.

const MAX_POSITIONS = 50;

export const query = () => new URLSearchParams(location.hash.slice(1));

export function address(fields) {
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  return `#${String(new URLSearchParams(given)).replaceAll("%2C", ",")}`;
}

let shown = location.hash;

// Changes the address of the view that is shown, without a step in the history.
export function amend(changes) {
  history.replaceState(null, "", address({ ...Object.fromEntries(query()), ...changes }));
  shown = location.hash;
}

export const rememberList = () => sessionStorage.setItem("list", location.hash || "#");
export const lastList = () => sessionStorage.getItem("list") ?? "#";

const positions = () => new Map(JSON.parse(sessionStorage.getItem("positions") ?? "[]"));

export function savePosition() {
  const saved = positions();
  saved.delete(shown);
  saved.set(shown, { top: scrollY, link: document.activeElement?.getAttribute("href") });
  sessionStorage.setItem("positions", JSON.stringify([...saved].slice(-MAX_POSITIONS)));
  shown = location.hash;
}

// Once a view has its content: the scroll and the focused link that it had, or else its heading.
export function restorePosition(view) {
  const { top = 0, link } = positions().get(shown) ?? {};
  const target = [...view.querySelectorAll("td a")].find((one) => one.getAttribute("href") === link);
  if (!view.contains(document.activeElement)) {
    (target ?? view.querySelector("h1"))?.focus({ preventScroll: true });
  }
  scrollTo(0, top);
}

history.scrollRestoration = "manual";
addEventListener("pagehide", savePosition);
