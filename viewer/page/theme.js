// Light or dark: as the system has it, until the user chooses.

const system = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.theme ?? (system.matches ? "dark" : "light");
  dispatchEvent(new Event("theme"));
}

export function toggleTheme() {
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  applyTheme();
}

system.addEventListener("change", applyTheme);
