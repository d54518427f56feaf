// The canvas renderer of roads, signals and road users, for the report and the viewer.
// Coordinates are in metres with y pointing north. A polyline is a flat array [x0, y0, x1, y1, ...].
// `map` is the result of `serialize_road_map` in replay.py.

const COLOURS = {
  background: "#f4f6f8", kerb: "#aeb6be", road: "#d8dde2", crossing: "#eceff1",
  route: "#a8d8f3", closed: "#f0a070", failed: "#b9a0dc",
  red: "#b8320a", yellow: "#f0c000", green: "#009e73",
  queued: "#16181b", slow: "#23508f", moving: "#3fa3e0",
  transit: "#c77f00", emergency: "#d6219a", pedestrian: "#6a3d9a",
};
// A legend entry is [key of COLOURS, label, optional CSS class].
const ROAD_USER_LEGEND = [
  ["moving", "moving"], ["slow", "under 30 km/h"], ["queued", "under 5 km/h"], ["transit", "bus or tram"],
  ["emergency", "emergency"], ["pedestrian", "pedestrian"],
];
const SIGNAL_LEGEND = [["red", "red signal"], ["yellow", "yellow"], ["green", "green", "thin"]];
const COLOUR_KEY_BY_MODE = { bus: "transit", tram: "transit", emergency: "emergency", pedestrian: "pedestrian" };
const COLOUR_KEY_BY_ASPECT = { G: "green", g: "green", y: "yellow", Y: "yellow", r: "red", u: "red", s: "red" };
const QUEUE_SPEED_M_S = 5 / 3.6, SLOW_SPEED_M_S = 30 / 3.6, MAX_INTERPOLATED_SPEED_M_S = 70;
const ROAD = 0, CROSSING = 2; // lane kinds, as in scenario/network.py
const SIGNAL_MARGIN_M = 110, NETWORK_MARGIN_M = 12;

function renderLegend(list, map, extraEntries = []) {
  const entries = [...ROAD_USER_LEGEND, ...(map.heads.length ? SIGNAL_LEGEND : []), ...extraEntries];
  list.replaceChildren(...entries.map(([colourKey, label, className]) => {
    const item = document.createElement("li"), swatch = document.createElement("i");
    swatch.style.background = COLOURS[colourKey];
    swatch.className = className ?? "";
    item.append(swatch, label);
    return item;
  }));
}

function formatTime(seconds) {
  const total = Math.floor(seconds), padDigits = (part) => String(Math.floor(part)).padStart(2, "0");
  return `${Math.floor(total / 3600)}:${padDigits((total / 60) % 60)}:${padDigits(total % 60)}`;
}

function computeBounds(polylines) {
  const bounds = { west: Infinity, east: -Infinity, south: Infinity, north: -Infinity };
  for (const points of polylines) {
    for (let i = 0; i < points.length; i += 2) {
      bounds.west = Math.min(bounds.west, points[i]);
      bounds.east = Math.max(bounds.east, points[i]);
      bounds.south = Math.min(bounds.south, points[i + 1]);
      bounds.north = Math.max(bounds.north, points[i + 1]);
    }
  }
  return bounds;
}

/** Interpolate between two samples that are `seconds` apart. A teleport snaps to the nearer one. */
function interpolateRoadUser(from, to, fraction, seconds) {
  const dx = to.x - from.x, dy = to.y - from.y, distanceM = Math.hypot(dx, dy);
  const turnDegrees = (to.bearing - from.bearing + 540) % 360 - 180;
  const arcOffset = (turnDegrees * Math.PI / 360) * fraction * (1 - fraction); // avoids cutting corners
  if (distanceM > MAX_INTERPOLATED_SPEED_M_S * seconds) return fraction < 0.5 ? from : to;
  return {
    ...from, x: from.x + dx * fraction - dy * arcOffset, y: from.y + dy * fraction + dx * arcOffset,
    bearing: from.bearing + turnDegrees * fraction, speed: distanceM / seconds,
  };
}

/** The visible rectangle. Renderers that share a camera pan and zoom together. */
class Camera {
  constructor(map, onMove) {
    Object.assign(this, { map, onMove, networkBounds: computeBounds(map.lanes.map((lane) => lane[3])) });
    // If the signals cover a small part of the network, the initial view fits only the signals.
    const signalBounds = computeBounds(map.places.map(([, x, y]) => [x, y]));
    const getDiagonal = ({ west, east, south, north }) => Math.hypot(east - west, north - south);
    const fitsSignals = map.places.length
      && getDiagonal(this.networkBounds) > 2.5 * (getDiagonal(signalBounds) + 2 * SIGNAL_MARGIN_M);
    if (fitsSignals) this.fitBounds(signalBounds, SIGNAL_MARGIN_M);
    else this.fitBounds(this.networkBounds, NETWORK_MARGIN_M);
  }

  fitBounds({ west, east, south, north }, marginM) {
    this.x = (west + east) / 2;
    this.y = (south + north) / 2;
    this.width = east - west + 2 * marginM;
    this.height = north - south + 2 * marginM;
  }

  zoomBy(factor, x = this.x, y = this.y) {
    const spanM = Math.max(this.width, this.height) / factor;
    if (spanM < 15 || spanM > 1e6) return;
    this.x = x + (this.x - x) / factor;
    this.y = y + (this.y - y) / factor;
    this.width /= factor;
    this.height /= factor;
    this.onMove();
  }

  bindControls(locationSelect, zoomInButton, zoomOutButton) {
    const labels = ["Go to…", "Whole network", ...this.map.places.map(([name]) => name)];
    locationSelect.replaceChildren(...labels.map((label) => new Option(label)));
    locationSelect.onchange = () => {
      const signal = this.map.places[locationSelect.selectedIndex - 2];
      if (signal) this.fitBounds(computeBounds([signal.slice(1)]), SIGNAL_MARGIN_M);
      else this.fitBounds(this.networkBounds, NETWORK_MARGIN_M);
      this.onMove();
    };
    zoomInButton.onclick = () => this.zoomBy(1.6);
    zoomOutButton.onclick = () => this.zoomBy(1 / 1.6);
  }
}

class MapRenderer {
  constructor(canvas, map, camera, onClick) {
    Object.assign(this, { canvas, map, camera, roadLayer: document.createElement("canvas"), cachedViewKey: "" });
    this.laneShapes = new Map(map.lanes.map(([index, , , points]) => [index, points]));
    let dragStart = null;
    canvas.onpointerdown = (event) => {
      dragStart = { ...this.toMapPoint(event), clientX: event.clientX, clientY: event.clientY };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!dragStart) return;
      const point = this.toMapPoint(event);
      camera.x += dragStart.x - point.x;
      camera.y += dragStart.y - point.y;
      camera.onMove();
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const isClick = dragStart && Math.hypot(event.clientX - dragStart.clientX, event.clientY - dragStart.clientY) < 4;
      if (isClick && onClick) onClick(dragStart.x, dragStart.y);
      dragStart = null;
    };
    canvas.ondblclick = (event) => camera.zoomBy(2, ...Object.values(this.toMapPoint(event)));
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !onClick) return; // in the report, the wheel scrolls the page
      event.preventDefault();
      camera.zoomBy(Math.exp(-event.deltaY / 300), ...Object.values(this.toMapPoint(event)));
    };
  }

  get pxPerM() {
    return Math.min(this.canvas.clientWidth / this.camera.width, this.canvas.clientHeight / this.camera.height);
  }

  toMapPoint({ offsetX, offsetY }) {
    const { canvas, camera, pxPerM } = this;
    return {
      x: camera.x + (offsetX - canvas.clientWidth / 2) / pxPerM,
      y: camera.y - (offsetY - canvas.clientHeight / 2) / pxPerM,
    };
  }

  /** `getAspect` maps a head to its state character. `overlays` are polylines drawn over the roads. */
  drawFrame({ roadUsers, getAspect, overlays = [], centre = this.camera }) {
    const { canvas, pxPerM } = this, width = canvas.clientWidth, height = canvas.clientHeight;
    if (!width || !height) return;
    // Canvas transforms lack the precision for projected coordinates, so points are converted here.
    this.toPixels = (x, y) => [width / 2 + (x - centre.x) * pxPerM, height / 2 - (y - centre.y) * pxPerM];
    this.scale = pxPerM;
    const viewKey = [width, height, centre.x, centre.y, pxPerM, devicePixelRatio].join();
    if (viewKey !== this.cachedViewKey) {
      this.cachedViewKey = viewKey;
      for (const layer of [canvas, this.roadLayer]) {
        layer.width = Math.round(width * devicePixelRatio);
        layer.height = Math.round(height * devicePixelRatio);
        layer.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
      }
      this.drawRoads(this.roadLayer.getContext("2d"), width, height);
    }
    const context = canvas.getContext("2d");
    context.drawImage(this.roadLayer, 0, 0, width, height);
    for (const { points, colourKey } of overlays) {
      this.strokePolylines(context, [points], COLOURS[colourKey], Math.max(2.6 * pxPerM, 4));
    }
    this.drawSignals(context, getAspect);
    this.drawRoadUsers(context, roadUsers, width, height);
  }

  strokePolylines(context, polylines, colour, widthPx, lineCap = "butt") {
    Object.assign(context, { strokeStyle: colour, lineWidth: widthPx, lineCap, lineJoin: "round" });
    context.beginPath();
    for (const points of polylines) {
      context.moveTo(...this.toPixels(points[0], points[1]));
      for (let i = 2; i < points.length; i += 2) context.lineTo(...this.toPixels(points[i], points[i + 1]));
    }
    context.stroke();
  }

  drawRoads(context, width, height) {
    context.fillStyle = COLOURS.background;
    context.fillRect(0, 0, width, height);
    const lanesByStyle = Map.groupBy(this.map.lanes, ([, kind, widthM]) => `${kind} ${widthM}`);
    const groups = Array.from(lanesByStyle.values(), (lanes) => ({
      kind: lanes[0][1], widthPx: Math.max(lanes[0][2] * this.scale, 2.5), shapes: lanes.map((lane) => lane[3]),
    }));
    for (const { widthPx, shapes } of groups) this.strokePolylines(context, shapes, COLOURS.kerb, widthPx + 1);
    for (const { kind, widthPx, shapes } of groups) {
      const markingPx = kind === ROAD && widthPx > 5 ? 0.8 : 0; // leaves the kerb colour visible between lanes
      this.strokePolylines(context, shapes, kind === CROSSING ? COLOURS.crossing : COLOURS.road, widthPx - markingPx);
    }
    const scaleBarM = 10 ** Math.floor(Math.log10(width / 3 / this.scale));
    Object.assign(context, { fillStyle: "#55626f", font: "11px system-ui, sans-serif" });
    for (const [name, x, y] of this.scale > 0.6 ? this.map.places : []) {
      context.fillText(name.length > 24 ? `${name.slice(0, 23)}…` : name, ...this.toPixels(x + 16, y + 16));
    }
    context.fillRect(10, height - 12, scaleBarM * this.scale, 2);
    context.fillText(`${scaleBarM} m`, 10, height - 17);
  }

  /** Draw each head as a bar at its stop line, and a green one also as a line through the junction. */
  drawSignals(context, getAspect) {
    const headsByColour = Map.groupBy(this.map.heads, ([head]) => COLOUR_KEY_BY_ASPECT[getAspect(head)]);
    const greenShapes = (headsByColour.get("green") ?? [])
      .flatMap(([, , lanes]) => lanes.map((lane) => this.laneShapes.get(lane)));
    this.strokePolylines(context, greenShapes.filter(Boolean), COLOURS.green, Math.max(0.45 * this.scale, 1.2));
    for (const colourKey of ["green", "yellow", "red"]) {
      const bars = (headsByColour.get(colourKey) ?? []).map(([, bar]) => bar);
      const widthPx = (colourKey === "green" ? 0.45 : 1.3) * Math.max(this.scale, 2.5);
      this.strokePolylines(context, bars, COLOURS[colourKey], widthPx, this.scale < 1 ? "square" : "butt");
    }
  }

  drawRoadUsers(context, roadUsers, width, height) {
    const { scale } = this, marginPx = 40 * scale;
    context.lineCap = "butt";
    for (const roadUser of roadUsers) {
      const { speed, mode, bearing } = roadUser, [x, y] = this.toPixels(roadUser.x, roadUser.y);
      if (x < -marginPx || y < -marginPx || x > width + marginPx || y > height + marginPx) continue;
      const speedClass = speed < QUEUE_SPEED_M_S ? "queued" : speed < SLOW_SPEED_M_S ? "slow" : "moving";
      const colourKey = COLOUR_KEY_BY_MODE[MODES[mode]] ?? speedClass;
      const minSizeFactor = colourKey === "emergency" ? 2.5 : 1, radians = (bearing * Math.PI) / 180;
      const lengthPx = Math.max(roadUser.length * scale, 3 * minSizeFactor);
      context.strokeStyle = COLOURS[colourKey];
      context.lineWidth = Math.max(roadUser.width * scale, 2.2 * minSizeFactor);
      context.beginPath();
      context.moveTo(x, y);
      context.lineTo(x - lengthPx * Math.sin(radians), y + lengthPx * Math.cos(radians));
      context.stroke();
    }
  }
}
