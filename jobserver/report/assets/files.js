// The table shows a page of rows at a time: ten thousand would take seconds to lay out.
const PAGE = 100;
const timeOrBlank = (seconds) => (seconds >= 0.05 ? formatTime(seconds) : "");
const sizeOrBlank = (bytes) => (bytes ? formatSize(bytes) : "");
const COLUMNS = [
  ["name", "File", String],
  ["peak_bytes", "Peak", sizeOrBlank],
  ["forecast_bytes", "Forecast", sizeOrBlank],
  ["peak_tool", "Tool", String],
  ["start", "Start", formatTime],
  ["seconds", "Elapsed", formatTime],
  ["work_seconds", "Work", timeOrBlank],
  ...(data.tools.includes("remote") ? [["remote_seconds", "Remote", timeOrBlank]] : []),
  ["waited_seconds", "Waited", timeOrBlank],
  ["paused_seconds", "Paused", timeOrBlank],
  ["restarts", "Restarts", (count) => count || ""],
  ["result", "Result", String],
];
const table = byId("files");
const sorted = data.files.map((values) => Object.fromEntries(data.columns.map((key, at) => [key, values[at]])));
let shown = PAGE;

function drawTable() {
  const wanted = sorted.filter(isWanted), body = document.createElement("tbody");
  for (const job of wanted.slice(0, shown)) {
    const row = element(body, "tr");
    if (!["done", "failure ignored"].includes(job.result)) row.className = "bad";
    for (const [key, , format] of COLUMNS) {
      const text = format(job[key]), isBound = job.cut_short && ["peak_bytes", "work_seconds"].includes(key);
      element(row, "td", text && isBound ? `over ${text}` : text);
    }
  }
  table.tBodies[0].replaceWith(body);
  byId("count").textContent = `${body.rows.length} of ${wanted.length.toLocaleString("en")}`;
  byId("more").hidden = wanted.length <= shown;
}

function sortBy(index) {
  const [key, , format] = COLUMNS[index], headers = [...table.tHead.rows[0].cells];
  const before = headers[index].getAttribute("aria-sort");
  const ascending = before ? before === "descending" : format === String || key === "start";
  for (const header of headers) header.removeAttribute("aria-sort");
  headers[index].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  sorted.sort((a, b) => (ascending ? 1 : -1) * ((a[key] > b[key]) - (a[key] < b[key])));
  drawTable();
}

function filterBy(text) {
  const lower = text.toLowerCase();
  byId("filter").value = text;
  isWanted = (job) => !lower || job.name.toLowerCase().includes(lower);
  shown = PAGE;
  drawTable(), drawTimeline();
}

COLUMNS.forEach(([, label], index) => {
  element(element(table.tHead.rows[0], "th"), "button", label).onclick = () => sortBy(index);
});
byId("filter").oninput = (event) => filterBy(event.target.value);
byId("more").onclick = () => ((shown *= 4), drawTable());
sortBy(1);
