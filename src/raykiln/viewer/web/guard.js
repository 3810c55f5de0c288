// Says why the page cannot start. Not a module, because it must run where modules do not.

function explainFailure(id) {
  document.getElementById("loading").hidden = true;
  document.getElementById(id).hidden = false;
}

const isOneFile = document.body.classList.contains("visitor");
if (!window.DecompressionStream || !HTMLScriptElement.supports?.("importmap")) {
  explainFailure("old-browser");
} else if (location.protocol === "file:" && !isOneFile) {
  explainFailure("needs-server");
} else {
  const onError = ({ target }) => target instanceof HTMLScriptElement && explainFailure("missing-script");
  addEventListener("error", onError, { capture: true });
}
