// Shows the dates that the gateway wrote in UTC in the visitor's own time zone.
function showLocalDates() {
  for (const time of document.querySelectorAll("time[data-penstock]")) {
    const date = new Date(time.getAttribute("datetime") || "");
    /** @type {Text} */ (time.firstChild).data =
      date.toLocaleString(time.getAttribute("lang") || [], { dateStyle: "medium", timeStyle: "short" });
  }
}
showLocalDates();
