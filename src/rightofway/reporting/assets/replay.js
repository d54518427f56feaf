// Decodes the trajectories that replay.py has packed, and plays them side by side.

async function decompressBase64(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Undo the byte-plane split, the zigzag encoding and `order` rounds of delta encoding. */
async function decodeColumn({ order, bytes }) {
  const planes = await decompressBase64(bytes), count = planes.length / 4, values = new Int32Array(count);
  for (let i = 0; i < count; i++) {
    const word = planes[i] | planes[count + i] << 8 | planes[2 * count + i] << 16 | planes[3 * count + i] << 24;
    values[i] = (word >>> 1) ^ -(word & 1);
  }
  for (let pass = 0; pass < order; pass++) for (let i = 1; i < count; i++) values[i] += values[i - 1];
  return values;
}

class Trajectories {
  static async fromPacked(packed) {
    const aspects = await decompressBase64(packed.aspects), columns = {};
    for (const [name, column] of Object.entries(packed.columns)) columns[name] = await decodeColumn(column);
    return Object.assign(new Trajectories(), packed, { aspects, columns });
  }

  get durationS() {
    return (this.frames - 1) * this.frame_s;
  }

  /** Return the argument of `MapRenderer.drawFrame`. `seconds` is clamped to the last frame. */
  getFrameAt(seconds) {
    const position = Math.min(seconds / this.frame_s, this.frames - 1), frame = Math.floor(position);
    const { start, frame: firstFrame, length, width, mode, x, y, bearing } = this.columns, { unit_m } = this;
    const getSample = (segment, row) => ({
      x: x[row] * unit_m, y: y[row] * unit_m, bearing: bearing[row] * this.unit_degrees,
      length: length[segment] * unit_m, width: width[segment] * unit_m, mode: mode[segment],
    });
    const roadUsers = [];
    for (let segment = 0; segment < start.length; segment++) {
      const row = start[segment] + frame - firstFrame[segment], end = start[segment + 1] ?? x.length;
      if (row < start[segment] || row >= end) continue;
      // The last row of a segment takes its speed from the preceding interval.
      const fromRow = row + 1 < end ? row : Math.max(row - 1, start[segment]);
      const samples = [getSample(segment, fromRow), getSample(segment, Math.min(fromRow + 1, end - 1))];
      roadUsers.push(interpolateRoadUser(...samples, fromRow === row ? position - frame : 1, this.frame_s));
    }
    const getAspect = (head) => String.fromCharCode(this.aspects[head * this.frames + frame]);
    return { roadUsers, getAspect, overlays: this.route ? [{ points: this.route, colourKey: "route" }] : [] };
  }
}

async function startReplay({ map, scenes }) {
  const getElement = (id) => document.getElementById(id);
  const playButton = getElement("play"), timeSlider = getElement("time-slider");
  const panes = [...document.querySelectorAll(".panes figure")], camera = new Camera(map, drawPanes);
  const renderers = panes.map((pane) => new MapRenderer(pane.querySelector("canvas"), map, camera));
  let recordings = [], animationId = 0; // 0 while paused

  function drawPanes() {
    const seconds = timeSlider.valueAsNumber;
    recordings.forEach((recording, index) => {
      const frame = recording.getFrameAt(seconds), [ego] = frame.roadUsers; // the ego vehicle, if there is a route
      const queuedCount = frame.roadUsers.filter(({ speed }) => speed < QUEUE_SPEED_M_S).length;
      renderers[index].drawFrame(recording.route ? { ...frame, centre: ego } : frame);
      panes[index].querySelector("output").value =
        !recording.route ? `${frame.roadUsers.length} on the road, ${queuedCount} queued`
        : seconds < recording.durationS ? `${Math.round(3.6 * ego.speed)} km/h` : recording.outcome;
      getElement("clock").value = formatTime(recording.begin_s + seconds);
    });
  }

  function scheduleFrame(previousMs) {
    animationId = requestAnimationFrame((nowMs) => {
      const elapsedMs = Math.min(Math.max(nowMs - previousMs, 0), 250);
      timeSlider.valueAsNumber += (elapsedMs / 1000) * getElement("speed").value;
      drawPanes();
      if (timeSlider.valueAsNumber < Number(timeSlider.max)) scheduleFrame(nowMs);
      else pausePlayback();
    });
  }

  function pausePlayback() {
    cancelAnimationFrame(animationId);
    animationId = 0;
    playButton.textContent = "Play";
  }

  async function loadScene() {
    recordings = await Promise.all(scenes[getElement("scene").selectedIndex].sides.map(Trajectories.fromPacked));
    const followsEgo = Boolean(recordings[0].route);
    timeSlider.max = Math.max(...recordings.map(({ durationS }) => durationS));
    timeSlider.value = followsEgo ? 0 : Math.floor(timeSlider.max / 2); // the network starts empty
    if (followsEgo) camera.fitBounds(computeBounds([[0, 0]]), 55);
    getElement("location").hidden = followsEgo;
    drawPanes();
  }

  playButton.onclick = () => {
    if (animationId) return pausePlayback();
    if (timeSlider.valueAsNumber >= Number(timeSlider.max)) timeSlider.value = 0;
    playButton.textContent = "Pause";
    scheduleFrame(performance.now());
  };
  timeSlider.oninput = drawPanes;
  getElement("scene").onchange = loadScene;
  camera.bindControls(getElement("location"), getElement("zoom-in"), getElement("zoom-out"));
  renderLegend(document.querySelector(".legend"), map);
  document.querySelector(".panes").classList.toggle("wide", camera.width > 3 * camera.height);
  new ResizeObserver(drawPanes).observe(panes[0]);
  await loadScene();
}
