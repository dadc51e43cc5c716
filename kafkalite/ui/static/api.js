// Calls the server. The link's secret moves to this tab's storage, so that a projected address bar hides it.

function keepSecret() {
  if (!location.hash) return;
  sessionStorage.setItem("secret", encodeURIComponent(location.hash.slice(1)));
  history.replaceState(null, "", location.pathname);
}
keepSecret();
addEventListener("hashchange", keepSecret);

export async function call(path, query = {}, options = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== false && value != null);
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("secret")}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { headers, ...options }).catch(() => {
    throw new Error("The page's server does not answer");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
