// All that is on screen follows from the address, so a reload, a copied link and Back all show the same.

/** `#cases?run=a&run=b&show=failures` as { screen, runs, params }. */
export function currentRoute() {
  const [screen, ...query] = location.hash.slice(1).split("?");
  const found = new URLSearchParams(query.join("?"));
  const runs = found.getAll("run");
  found.delete("run");
  return { screen, runs, params: Object.fromEntries(found) };
}

export function address(screen, runs, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value);
  const query = new URLSearchParams([...runs.map((run) => ["run", run]), ...given]).toString();
  return `#${screen}${query && "?"}${query}`;
}

/** Change the address of what is already on screen. Only with `isStep` does Back return to the old one. */
export function remember(target, { isStep = false } = {}) {
  if (isStep) history.pushState(null, "", target);
  else history.replaceState(null, "", target);
}

/** Note where the user is on this screen, for when Back returns to it. Any change of its address forgets that. */
export const markPlace = (id) => history.replaceState({ id, top: scrollY }, "");
export const markedPlace = () => history.state;

export function go(target) {
  location.hash = target;
}
