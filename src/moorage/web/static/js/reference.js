// A link to a route or a model opens it.
function reveal() {
  const entry = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (entry?.matches("details")) entry.open = true;
}

addEventListener("hashchange", reveal);
reveal();
