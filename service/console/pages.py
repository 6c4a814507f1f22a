"""The files of the console and of the API viewer. They hold no data, so they need no key."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

_STATIC = Path(__file__).with_name("static")
_VIEWER = Path(str(files("fastapi_swagger.resources")))
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ASSETS = {
    path.name: path for path in (*_STATIC.iterdir(), *_VIEWER.iterdir()) if path.suffix in _TYPES
}

_ONLY_THIS_SERVER = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses to parse any string as markup, whatever a script asks of it.
_NO_MARKUP_FROM_TEXT = "require-trusted-types-for 'script'; trusted-types 'none'"


@router.api_route("/", methods=["GET", "HEAD"])
async def console() -> FileResponse:
    return _file(_STATIC / "index.html", "text/html", _NO_MARKUP_FROM_TEXT)


@router.api_route("/docs", methods=["GET", "HEAD"])
async def api_viewer() -> FileResponse:
    return _file(_STATIC / "docs.html", "text/html")


@router.get("/console/static/{name}")
async def asset(name: str) -> FileResponse:
    if name not in _ASSETS:
        raise HTTPException(404)
    return _file(_ASSETS[name], _TYPES[_ASSETS[name].suffix])


def _file(path: Path, media_type: str, *policies: str) -> FileResponse:
    headers = {
        "Content-Security-Policy": "; ".join([_ONLY_THIS_SERVER, *policies]),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",  # or an upgrade would mix old modules with new
    }
    return FileResponse(path, headers=headers, media_type=media_type)
