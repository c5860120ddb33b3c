"""The review's HTTP side: on loopback, behind a token, and with no path of a file in any request."""

import contextlib
import logging
import secrets
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import flask
import numpy as np
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from cbnc_jax.batch.segmenting import Segmenting
from cbnc_jax.errors import CbncError, UsageError, log
from cbnc_jax.io.images import read_small
from cbnc_jax.io.pixels import at_most, encode
from cbnc_jax.review.session import Conflict, Session
from cbnc_jax.runtime.reviews import Verdict

_LOOPBACK = "127.0.0.1"
_SIDES = {"small": 360, "large": 2048}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(segmenting: Segmenting, port: int, on_start: Callable[[str], None]) -> None:
    """Until interrupted. It holds the folder's lock all the while, so no run can write beside it."""
    session, token = Session(segmenting), secrets.token_urlsafe(24)
    try:
        server: Any = create_server(create_app(session, token), host=_LOOPBACK, port=port, threads=8)
    except OSError as error:
        raise UsageError(f"--port {port}: {error.strerror}; choose another") from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of thumbnails always queues.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(server), segmenting.run.writing(segmenting.manifest()), session.follower.running():
        session.resume()
        on_start(f"http://{_LOOPBACK}:{server.effective_port}/{token}/")
        server.run()  # It returns when interrupted.


def create_app(session: Session, token: str) -> flask.Flask:
    """The token starts every path. A cookie would also go to whatever else listens on this machine."""
    app = flask.Flask(__name__, static_folder=None)
    # On any port, since a tunnel may bring it to another.
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=2**20)

    @app.before_request
    def admit() -> None:
        request = flask.request
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            flask.abort(403, "Open the address that `cbnc review` printed.")
        if request.origin not in (None, f"http://{request.host}"):
            flask.abort(403, "Another site may not use this page.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(Exception)
    def explain(error: Exception) -> tuple[dict[str, Any], int]:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code or 500
        if isinstance(error, CbncError | OSError):
            return {"error": str(error)}, 409 if isinstance(error, Conflict) else 500 if isinstance(
                error, OSError
            ) else 400
        log.exception("cbnc: the review page met an error")
        return {"error": "Something went wrong; see the terminal."}, 500

    app.register_blueprint(_routes(session), url_prefix=f"/{token}")
    return app


def _routes(session: Session) -> flask.Blueprint:
    routes = flask.Blueprint("review", __name__, static_folder=Path(__file__).parent / "static")

    def among(number: Any, things: Any) -> int:
        return number if type(number) is int and 0 <= number < len(things) else flask.abort(404)

    def path_of(photo: Any) -> str:
        return session.paths[among(photo, session.paths)]

    def page() -> int:
        return max(0, flask.request.args.get("page", 0, type=int))

    def given(name: str, kind: Any) -> Any:
        body = flask.request.get_json()
        is_right = isinstance(body, dict) and isinstance(body.get(name), kind)
        return body.get(name) if is_right else flask.abort(400, f"The request lacks its {name}.")

    def picture(content: bytes, kind: str) -> flask.Response:
        return flask.Response(content, mimetype=f"image/{kind}", headers={"Cache-Control": "private, max-age=86400"})

    @routes.get("/")
    def index() -> flask.Response:
        return routes.send_static_file("index.html")

    @routes.get("/groups")
    def overview() -> dict[str, Any]:
        return session.overview(page())

    @routes.route("/groups/<int:group>", methods=["GET", "POST"])
    def state(group: int) -> dict[str, Any]:
        if flask.request.method == "POST":
            session.open(among(group, session.groups), page())
        return session.state(among(group, session.groups), page())

    @routes.get("/groups/<int:group>/offers")
    def offers(group: int) -> dict[str, Any]:
        return {"offers": len(session.offers(among(group, session.groups)))}

    @routes.route("/groups/<int:group>/offers/<int:offer>", methods=["GET", "POST"])
    def offer(group: int, offer: int) -> Any:
        offered = session.offers(among(group, session.groups))
        if flask.request.method == "POST":
            session.pick(group, among(offer, offered), given("adds", bool))
            return {}
        return picture(offered[among(offer, offered)].picture, "jpeg")

    @routes.get("/photos/<int:photo>/<any(small, large):size>.jpg")
    def photo(photo: int, size: str) -> flask.Response:
        return picture(encode(read_small(session.source(path_of(photo)), _SIDES[size]), ".jpg"), "jpeg")

    @routes.get("/photos/<int:photo>/<version>/<any(small, large):size>.png")
    def mask(photo: int, version: str, size: str) -> flask.Response:
        return picture(encode(at_most(session.mask(path_of(photo), version) * np.uint8(255), _SIDES[size])), "png")

    @routes.post("/photos/<int:photo>/marks")
    def mark(photo: int) -> dict[str, Any]:
        session.mark(path_of(photo), given("mark", dict | None))
        return session.photo(path_of(photo))

    @routes.post("/verdicts")
    def judge() -> dict[str, Any]:
        verdict, seen = given("verdict", str | None), given("photos", list)
        if verdict not in (None, *get_args(Verdict)) or not all(isinstance(one, dict) for one in seen):
            flask.abort(400, "The request lacks its verdict, or its photos.")
        session.judge({path_of(one.get("id")): str(one.get("mask")) for one in seen}, verdict)
        return {}

    @routes.post("/undo")
    def undo() -> dict[str, Any]:
        photo = given("photo", int | None)
        return session.undo(None if photo is None else path_of(photo))

    return routes
