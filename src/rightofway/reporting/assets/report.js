// The report's entry point: starts the replay, renders the charts, and resizes them for printing.

const PRINT_SIZE_PX = { fullWidth: 670, halfWidth: 330, height: 230 };
const charts = [...document.querySelectorAll(".chart")];

if (document.getElementById("recording")) {
  await startReplay(JSON.parse(document.getElementById("recording").textContent));
}
for (const chart of charts) {
  await renderChart(chart, JSON.parse(chart.nextElementSibling.textContent));
  await new Promise((resolve) => setTimeout(resolve)); // yield to the event loop between charts
}

let collapsedElements = [];
addEventListener("beforeprint", () => {
  collapsedElements = [...document.querySelectorAll("details:not([open])")];
  for (const element of collapsedElements) element.open = true;
  for (const chart of charts) {
    const width = chart.matches(":only-child > *") ? PRINT_SIZE_PX.fullWidth : PRINT_SIZE_PX.halfWidth;
    chart.style.height = `${PRINT_SIZE_PX.height}px`;
    Plotly.relayout(chart, { width, height: PRINT_SIZE_PX.height, "font.size": 10 });
  }
});
addEventListener("afterprint", () => {
  for (const element of collapsedElements) element.open = false;
  for (const chart of charts) {
    chart.style.height = "";
    Plotly.relayout(chart, { width: null, height: null, autosize: true, "font.size": 12 });
  }
});
document.body.dataset.ready = "true";
