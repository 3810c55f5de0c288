// Not a module, because browsers load no modules into a page that was opened as a file.

if (location.protocol === "file:") {
  document.getElementById("loading").hidden = true;
  document.getElementById("needs-server").hidden = false;
}
