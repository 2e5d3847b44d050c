// A link may bring a token after `#token=`, which browsers never send to a server. It only fills the form:
// if it logged in by itself, a stranger's link could put someone in the stranger's account unawares.
const token = new URLSearchParams(location.hash.slice(1)).get("token");

if (token) {
  history.replaceState(null, "", location.pathname + location.search);
  const section = document.getElementById("by-token");
  const button = section.querySelector("button");
  document.getElementById("by-password").hidden = true;
  section.open = true;
  section.querySelector("summary").textContent = "This link brought a token";
  section.querySelector("[name=token]").value = token;
  button.classList.add("primary");
  button.focus();
}
