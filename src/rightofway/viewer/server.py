"""The viewer's web server. It listens on loopback and accepts only same-origin requests."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, get_args, get_type_hints

from flask import Flask, Response, abort, redirect, request, send_file
from werkzeug.serving import BaseWSGIServer, make_server

from rightofway.errors import InputError, RightOfWayError
from rightofway.reporting.filenames import EXPORTS_DIRNAME
from rightofway.reporting.templates import render_template
from rightofway.scenario.additionals import OUTAGE_KINDS
from rightofway.studies.config import MAX_MINUTES
from rightofway.studies.evaluation import MAX_SEED_VALUE
from rightofway.studies.results import render_stored_report
from rightofway.tasks.base.task_spec import TrainingConfig, check_one_of
from rightofway.viewer.options import ViewerOptions
from rightofway.viewer.session import TRAINING_CONTROLLER, Session

LOOPBACK = "127.0.0.1"
MAX_DEMAND_SCALE, MAX_ADDED_VEHICLES, MAX_ADVANCE_S = 3.0, 100, 60.0
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; connect-src "
    "'self'; style-src 'unsafe-inline'; img-src data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@contextmanager
def open_server(options: ViewerOptions, port: int) -> Iterator[tuple[BaseWSGIServer, Session]]:
    """Yield a bound server, ready for `serve_forever`, and its session. `port` 0 picks any."""
    if not 0 <= port <= 65_535:
        raise InputError(f"port is {port}; it must be from 0 to 65535")
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise InputError(f"port {port}: {cause}; choose another --port, or 0 for any") from None
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with listener, closing(Session(options)) as session:
        port = listener.getsockname()[1]
        app = make_app(session, port)
        with make_server(LOOPBACK, port, app, threaded=True, fd=listener.fileno()) as server:
            yield server, session


def make_app(session: Session, port: int) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 1 << 16
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (LOOPBACK, "localhost")}

    @app.before_request
    def reject_cross_origin() -> None:
        """Block cross-site forms and DNS rebinding, both of which can reach loopback."""
        host = request.headers.get("Host")
        if host not in hosts or request.origin not in (None, f"http://{host}"):
            abort(403, "The Host and Origin headers must be the viewer's own address.")
        if request.method == "POST" and not request.is_json:
            abort(415)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(RightOfWayError)
    @app.errorhandler(OSError)
    def handle_error(error: Exception) -> Any:
        return {"error": str(error)}, 400

    _add_pages(app, session)
    _add_actions(app, session)
    return app


def _add_pages(app: Flask, session: Session) -> None:
    @app.get("/")
    def render_viewer() -> Any:
        if not session.options.scenario:
            return redirect("report.html")
        choices = {
            "scenarios": session.options.scenarios,
            "algos": get_args(get_args(get_type_hints(TrainingConfig)["algo"])[0]),
            "outage_kinds": OUTAGE_KINDS,
        }
        limits = {"max_demand_scale": MAX_DEMAND_SCALE, "training_controller": TRAINING_CONTROLLER}
        return render_template("rightofway.viewer", "viewer.html", **choices, **limits)

    @app.get("/report.html")
    def render_report() -> str:
        return render_stored_report(session.study or abort(404))

    @app.get(f"/{EXPORTS_DIRNAME}/<name>")
    def send_export(name: str) -> Response:
        directory = (session.study or abort(404)).resolve() / EXPORTS_DIRNAME
        path = next((file for file in directory.glob("*") if file.name == name), None)
        if not (path and path.is_file() and path.resolve() == path):  # rejects symbolic links
            abort(404)
        return send_file(path, as_attachment=True)

    app.get("/state")(session.get_state)
    app.get("/map")(session.get_map)


def _add_actions(app: Flask, session: Session) -> None:
    @app.post("/advance")
    def advance_simulation() -> Any:
        return session.call_live_run("advance_simulation", _get_number("seconds", 0, MAX_ADVANCE_S))

    @app.post("/<action>")
    def handle_action(action: str) -> Any:
        match action:
            case "start":
                names = _get_field("scenario"), _get_field("controller")
                session.start(
                    *names,
                    _get_integer("seed", 0, MAX_SEED_VALUE),
                    bool(_get_field("is_monitored")),
                )
            case "demand":
                session.call_live_run("set_demand", _get_number("level", 0, MAX_DEMAND_SCALE))
            case "vehicles":
                session.call_live_run(
                    "add_vehicles", _get_integer("count", -MAX_ADDED_VEHICLES, MAX_ADDED_VEHICLES)
                )
            case "closure":
                session.call_live_run(
                    "toggle_closure", session.get_lane_id(_get_integer("lane", 0, 2**31))
                )
            case "outage":
                check_one_of("kind", kind := _get_field("kind"), OUTAGE_KINDS)
                session.call_live_run(
                    "toggle_outage", session.get_lane_id(_get_integer("lane", 0, 2**31), True), kind
                )
            case "ambulance":
                session.call_live_run("send_ambulance")
            case "train":
                minutes = _get_number("minutes", 0, MAX_MINUTES)
                session.start_training(
                    _get_field("algo") or None, minutes, _get_integer("seed", 0, MAX_SEED_VALUE)
                )
            case "stop-training":
                session.stop_training()
            case _:
                abort(404)
        return session.get_state()


def _get_field(name: str) -> Any:
    return request.json.get(name) if isinstance(request.json, dict) else None


def _get_number(name: str, minimum: float, maximum: float) -> float:
    if type(value := _get_field(name)) not in (int, float) or not minimum <= value <= maximum:
        raise InputError(f"{name} must be a number from {minimum} to {maximum}")
    return value


def _get_integer(name: str, minimum: int, maximum: int) -> int:
    if (value := _get_number(name, minimum, maximum)) % 1:
        raise InputError(f"{name} must be an integer; got {value}")
    return int(value)
