// The results panel: metrics of the current and previous runs, training progress, and fallback switches.

const getElement = (id) => document.getElementById(id);
const PREVIOUS_RUN_STYLES = [["#c77f00", "dot"], ["#55626f", "dash"], ["#009e73", "dashdot"]];
const renderedKeyByChart = new Map();

function renderMetrics(metrics) {
  for (const element of document.querySelectorAll("[data-metric]")) {
    element.textContent = metrics[element.dataset.metric].toFixed(element.dataset.metric === "delay_s" ? 1 : 0);
  }
}

/** Rendering is slow, so an unchanged chart is skipped, and a changed one first yields to the animation. */
async function updateChart(id, data, xTitle, yTitle, showlegend = false) {
  const key = JSON.stringify([data, yTitle]);
  if (renderedKeyByChart.get(id) === key) return;
  renderedKeyByChart.set(id, key);
  await new Promise((resolve) => setTimeout(resolve, 100));
  const createAxis = (text) => ({ title: { text }, rangemode: "nonnegative" });
  await renderChart(getElement(id), { data, layout: { xaxis: createAxis(xTitle), yaxis: createAxis(yTitle), showlegend } });
}

async function renderResults({ current_run, previous_runs, run_number, controller, training }) {
  getElement("switches").replaceChildren(...current_run.switches.toReversed().map(({ time_s, area, to, reason }) => {
    const item = document.createElement("li");
    item.textContent = `${formatTime(time_s)} ${area.join(", ")} switched to ${to}: ${reason}.`;
    item.classList.toggle("fallback", to !== "policy");
    return item;
  }));
  getElement("training").hidden = !training;
  if (training) getElement("training-status").textContent = `${training.status} Output directory: ${training.directory}`;
  const runs = [...previous_runs, { run_number, controller, history: current_run.history }];
  const createTraces = (metric) => runs.map((run) => {
    const [color, dash] = run.run_number === run_number ? ["#0072b2", "solid"] : PREVIOUS_RUN_STYLES[run.run_number % 3];
    const [x, y] = ["minutes", metric].map((name) => run.history.map((sample) => sample[name]));
    return { x, y, name: `${run.run_number}: ${run.controller}`, mode: "lines", line: { color, dash, width: 1.6 } };
  });
  await updateChart("delay-chart", createTraces("delay_s"), "Time (min)", "Delay so far (s)", true);
  await updateChart("speed-chart", createTraces("speed_km_h"), "Time (min)", "Speed (km/h)");
  if (training) {
    const trace = { x: training.steps, y: training.costs, mode: "lines+markers", line: { color: "#0072b2" } };
    await updateChart("curve", [trace], "Training (steps)", training.cost_heading);
  }
}
