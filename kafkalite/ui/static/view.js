// What the user has chosen to look at. It lives in the address, so a reload and Back keep it.

const listeners = [];

export const view = () => Object.fromEntries(new URLSearchParams(location.search));

/** What is too long for an address, such as where each page of a search began. */
export const memo = () => history.state;

export function onView(listener) {
  listeners.push(listener);
  addEventListener("popstate", listener);
}

/** Changes these parts of the view. One that is empty is removed. */
export function go(changes, newMemo = memo()) {
  const parts = Object.entries({ ...view(), ...changes }).filter(([, value]) => value);
  const address = new URL(`?${new URLSearchParams(parts)}`, location);
  const isSame = address.search === location.search && JSON.stringify(newMemo) === JSON.stringify(memo());
  history[isSame ? "replaceState" : "pushState"](newMemo, "", address.pathname + address.search);
  for (const listener of listeners) listener();
}
