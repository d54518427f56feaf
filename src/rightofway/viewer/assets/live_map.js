// Draws the running simulation, interpolating between the frames that the server sends.

const COLOUR_KEY_BY_LANE_STATUS = { selected: "route", closed: "closed", failed: "failed" };

class LiveMap {
  constructor(canvas, map, onLaneClick) {
    Object.assign(this, { map, lanesByStatus: {}, previousRoadUsers: new Map(), roadUsers: new Map(), aspects: "" });
    Object.assign(this, { startMs: 0, durationMs: 0, simulatedS: 0 });
    this.camera = new Camera(map, () => {});
    this.renderer = new MapRenderer(canvas, map, this.camera, (x, y) => onLaneClick(this.findNearestLane(x, y)));
  }

  /** Animate to `frame`, which is `simulatedS` after the previous one, over `durationMs` of wall time. */
  setFrame(frame, simulatedS, durationMs) {
    const entries = frame.road_users.map(([id, x, y, bearing, speed, length, width, mode]) => [
      id, { x, y, bearing, speed, length, width, mode },
    ]);
    Object.assign(this, { previousRoadUsers: this.roadUsers, roadUsers: new Map(entries), aspects: frame.aspects });
    Object.assign(this, { startMs: performance.now(), durationMs, simulatedS });
    Object.assign(this.lanesByStatus, { closed: frame.closed, failed: frame.failed });
  }

  drawFrame() {
    const fraction = this.durationMs ? Math.min((performance.now() - this.startMs) / this.durationMs, 1) : 1;
    const roadUsers = Array.from(this.roadUsers, ([id, roadUser]) => {
      const previous = this.previousRoadUsers.get(id);
      return this.simulatedS && previous ? interpolateRoadUser(previous, roadUser, fraction, this.simulatedS) : roadUser;
    });
    const overlays = Object.entries(COLOUR_KEY_BY_LANE_STATUS).flatMap(([status, colourKey]) =>
      (this.lanesByStatus[status] ?? []).map((lane) => ({ points: this.renderer.laneShapes.get(lane), colourKey })));
    const getAspect = (head) => this.aspects[head];
    this.renderer.drawFrame({ roadUsers, getAspect, overlays: overlays.filter(({ points }) => points) });
  }

  findNearestLane(x, y) {
    let nearest = { distanceM: Infinity };
    for (const [lane, kind, , points] of this.map.lanes) {
      for (let i = 0; kind === ROAD && i + 3 < points.length; i += 2) {
        const [dx, dy] = [points[i + 2] - points[i], points[i + 3] - points[i + 1]];
        const projection = ((x - points[i]) * dx + (y - points[i + 1]) * dy) / (dx ** 2 + dy ** 2 || 1);
        const fraction = Math.min(Math.max(projection, 0), 1);
        const distanceM = Math.hypot(points[i] + fraction * dx - x, points[i + 1] + fraction * dy - y);
        if (distanceM < nearest.distanceM) nearest = { distanceM, lane };
      }
    }
    return nearest.lane;
  }
}
