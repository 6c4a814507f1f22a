"""What the console shows beyond the public API. These routes may change with it."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter

from service.api.models import ModelId, Models
from service.statistics import SECONDS, Tally

router = APIRouter(prefix="/console", include_in_schema=False)


@router.get("/activity")
async def activity(registry: Models) -> dict[str, Any]:
    """Each model's totals since the server started, and what the fuller cache holds now."""
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for (model_id, _), tally in (await registry.statistics.total()).versions.items():
        tallies[model_id].add(tally)
    cache, holdings = registry.cache, await registry.cache.holdings()
    held, on_gpu = sum(each.size for each in holdings), sum(each.gpu_size for each in holdings)
    gpu_is_fuller = on_gpu * cache.budget > held * cache.gpu_budget
    return {
        "bounds": SECONDS,
        "models": {
            model_id: {
                "buckets": tally.successes.counts,
                "seconds": tally.successes.sum,
                "failures": tally.failures.count,
            }
            for model_id, tally in tallies.items()
        },
        "cache": {
            "sessions": len(holdings),
            "on_gpu": gpu_is_fuller,
            "bytes": on_gpu if gpu_is_fuller else held,
            "budget": cache.gpu_budget if gpu_is_fuller else cache.budget,
        },
    }


@router.get("/models/{id}/versions")
async def versions(registry: Models, model_id: ModelId) -> list[dict[str, Any]]:
    history = await registry.history(model_id)
    history.shown  # noqa: B018  # raises for an unknown model
    return [
        {
            "version": each.version,
            "time": each.time,
            "size": each.content.size,
            "promoted": each.promoted,
            "serving": each is history.served,
        }
        for each in history.versions.values()
    ]
