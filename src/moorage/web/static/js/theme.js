// Not a module, so that it runs before the first paint and the page never flashes in the other theme.
{
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  if (localStorage.theme) root.dataset.theme = localStorage.theme;

  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    root.dataset.theme = (root.dataset.theme ?? system()) === "dark" ? "light" : "dark";
    // Switching back means following the system again.
    if (root.dataset.theme === system()) localStorage.removeItem("theme");
    else localStorage.theme = root.dataset.theme;
  });
}
