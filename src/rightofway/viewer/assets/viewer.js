// The viewer's entry point: binds the controls to the server's API.
// The page requests each simulation advance, so closing it pauses the simulation.

const FRAME_INTERVAL_MS = 100, POLL_INTERVAL_MS = 1500, MAX_LISTED_LANES = 300;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let state = { run_number: 0 }, liveMap = null, isPlaying = true, pendingStartCount = 0, loadedTrainingVersion = "";

/** POST `body` to `path`, or GET `path` if there is no `body`. */
async function fetchJson(path, body) {
  const postOptions = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && postOptions).catch(() => {
    throw new Error("the viewer's server has stopped; run rightofway view again, and reload this page");
  });
  if (response.ok) return response.json();
  throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
}

const showNotice = (text) => (getElement("notice").textContent = text);
const showError = ({ message }) => showNotice(`${message[0].toUpperCase()}${message.slice(1)}.`);

function setPlaying(value) {
  isPlaying = value;
  getElement("play").textContent = value ? "Pause" : "Play";
}

async function sendAction(path, body = {}) {
  try {
    showNotice("");
    await applyState(await fetchJson(path, body));
    if (!isPlaying) showFrame(await fetchJson("advance", { seconds: 0 }), 0, 0);
  } catch (error) {
    showError(error);
  }
}

async function startRun(controller = getElement("controller").value) {
  const body = { scenario: getElement("scenario").value, controller, seed: getElement("seed").valueAsNumber };
  pendingStartCount++;
  getElement("run-options").disabled = true;
  const request = sendAction("start", { ...body, is_monitored: getElement("monitored").checked });
  const notice = showNotice("Starting SUMO. The first run of a task compiles its kernels, which takes a minute or two.");
  await request;
  if (getElement("notice").textContent === notice) showNotice("");
  getElement("run-options").disabled = --pendingStartCount > 0;
}

async function applyState(next) {
  if (next.run_number < state.run_number) return; // a stale response
  const previous = state;
  state = next;
  if (next.run_number && String(next.controllers) !== String(previous.controllers)) {
    getElement("controller").replaceChildren(...next.controllers.map((name) => new Option(name)));
    getElement("controller").value = next.controller;
  }
  getElement("report").hidden = !next.has_report;
  getElement("train").textContent = next.training?.is_running ? "Stop training" : "Start training";
  if (next.run_number !== previous.run_number) await loadRun(next.scenario === previous.scenario);
  if (next.run_number) renderResults(next);
}

async function loadRun(keepsView) {
  for (const id of ["scenario", "controller", "seed"]) getElement(id).value = state[id];
  getElement("monitored").checked = state.is_monitored;
  const map = await fetchJson("map"), previous = liveMap;
  const selectedLane = keepsView && previous?.lanesByStatus.selected[0];
  liveMap = new LiveMap(document.querySelector("canvas"), map, selectLane);
  if (keepsView && previous) for (const key of ["x", "y", "width", "height"]) liveMap.camera[key] = previous.camera[key];
  liveMap.camera.bindControls(getElement("location"), getElement("zoom-in"), getElement("zoom-out"));
  const laneLegend = [["route", "selected lane"], ["closed", "closed"], ["failed", "failed detector"]];
  renderLegend(document.querySelector(".legend"), map, laneLegend);
  const lanes = (map.detector_lanes.length ? map.detector_lanes : Object.keys(map.lane_ids)).slice(0, MAX_LISTED_LANES);
  getElement("lane").replaceChildren(...lanes.map((lane) => new Option(map.lane_ids[lane], lane)));
  selectLane(selectedLane || Number(lanes[0]));
  const frame = await fetchJson("advance", { seconds: 0 });
  showFrame(frame, 0, 0);
  showDemandScale(frame.demand);
}

function selectLane(lane) {
  const select = getElement("lane");
  if (!select.querySelector(`[value="${lane}"]`)) select.add(new Option(liveMap.map.lane_ids[lane], lane));
  select.value = lane;
  liveMap.lanesByStatus.selected = [lane];
  updateIncidentButtons();
}

function updateIncidentButtons() {
  const { selected: [lane], closed = [], failed = [] } = liveMap.lanesByStatus;
  getElement("closure").textContent = closed.includes(lane) ? "Open the lane" : "Close the lane";
  getElement("outage").textContent = failed.includes(lane) ? "Repair its detector" : "Fail its detector";
  getElement("outage").disabled = !liveMap.map.detector_lanes.includes(lane);
}

function showDemandScale(scale) {
  getElement("demand").value = scale;
  getElement("demand-label").value = `${Math.round(100 * scale)}%`;
}

function showFrame(frame, simulatedS, durationMs) {
  liveMap.setFrame(frame, simulatedS, durationMs);
  getElement("clock").value = formatTime(frame.time_s);
  renderMetrics(frame.metrics);
  updateIncidentButtons();
}

/** Fetch the next frame while the current one animates. A slow response lengthens the animation. */
async function runSimulationLoop() {
  for (let dueMs = 0; ; ) {
    if (!isPlaying || pendingStartCount || !liveMap) {
      await sleep(FRAME_INTERVAL_MS);
      continue;
    }
    const speed = Number(getElement("speed").value), { run_number, step_s } = state, requestedMs = performance.now();
    const seconds = Math.ceil((speed * FRAME_INTERVAL_MS) / 1000 / step_s - 1e-6) * step_s;
    try {
      const frame = await fetchJson("advance", { seconds });
      const durationMs = Math.max((1000 * seconds) / speed, performance.now() - requestedMs);
      await sleep(dueMs - performance.now());
      if (run_number !== state.run_number) continue;
      showFrame(frame, seconds, durationMs);
      dueMs = performance.now() + (1000 * seconds) / speed;
      if (frame.has_ended) await startRun();
    } catch (error) {
      showError(error);
      setPlaying(false);
    }
  }
}

async function pollState() {
  for (;;) {
    await sleep(POLL_INTERVAL_MS);
    if (pendingStartCount) continue;
    await applyState(await fetchJson("state"));
    const { training, scenario, version } = state;
    const hasNewController = training?.version && ![version, loadedTrainingVersion].includes(training.version);
    if (hasNewController && training.scenario === scenario && getElement("follow").checked) {
      loadedTrainingVersion = training.version;
      await startRun(TRAINING_CONTROLLER);
    }
  }
}

function runRenderLoop() {
  liveMap?.drawFrame();
  requestAnimationFrame(runRenderLoop);
}

const getSelectedLane = () => Number(getElement("lane").value);
getElement("scenario").onchange = () => startRun(null);
for (const id of ["controller", "seed", "monitored"]) getElement(id).onchange = () => startRun();
getElement("restart").onclick = () => startRun(getElement("controller").value || null).then(() => setPlaying(true));
getElement("play").onclick = () => setPlaying(!isPlaying);
getElement("lane").onchange = () => selectLane(getSelectedLane());
getElement("demand").oninput = () => showDemandScale(getElement("demand").valueAsNumber);
getElement("demand").onchange = () => sendAction("demand", { level: getElement("demand").valueAsNumber });
for (const button of document.querySelectorAll("[data-count]")) {
  button.onclick = () => sendAction("vehicles", { count: Number(button.dataset.count) });
}
getElement("ambulance").onclick = () => sendAction("ambulance");
getElement("closure").onclick = () => sendAction("closure", { lane: getSelectedLane() });
getElement("outage").onclick = () => sendAction("outage", { lane: getSelectedLane(), kind: getElement("outage-kind").value });
getElement("train").onclick = () => state.training?.is_running
  ? sendAction("stop-training")
  : sendAction("train", {
    algo: getElement("algo").value, minutes: getElement("minutes").valueAsNumber, seed: getElement("seed").valueAsNumber,
  });

runRenderLoop();
await applyState(await fetchJson("state")).catch(showError);
if (!state.run_number) await startRun(null);
runSimulationLoop();
pollState().catch(showError);
document.body.dataset.ready = "true";
