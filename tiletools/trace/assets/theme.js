// Light or dark: the system's, until the user chooses.

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

// A page from a file or in a sandboxed frame may have no storage; the theme then lasts until it is closed.
function storedTheme(theme) {
  try {
    if (theme) localStorage.setItem("tiletools-theme", theme);
    return localStorage.getItem("tiletools-theme");
  } catch {
    return theme;
  }
}

function switchTheme() {
  const dark = (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  setTheme(storedTheme(dark ? "light" : "dark"));
}

setTheme(storedTheme());
