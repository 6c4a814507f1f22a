"""The probes, and the front page."""

from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse

from service.errors import NotReadyError

router = APIRouter(tags=["health"])


@router.get("/health/live")
async def live() -> dict[str, str]:
    return {"status": "live"}


@router.get("/health/ready")
async def ready(request: Request) -> dict[str, str]:
    """503 until the models named at start-up are loaded."""
    if not request.app.is_ready:
        raise NotReadyError("the models named at start-up are not loaded yet")
    return {"status": "ready"}


@router.get("/", include_in_schema=False)
async def front_page() -> RedirectResponse:
    return RedirectResponse("docs")
