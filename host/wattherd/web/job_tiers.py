"""Who may give a job which tier."""

import flask

from wattherd.web.auth.accounts import User
from wattherd_scheduler.api.tiers import TOP_TIER, Tier

TIER_TITLES: dict[Tier, str] = {"slowed-last": "Slowed last", "normal": "Normal", "slowed-first": "Slowed first"}


def tiers_open_to(user: User) -> dict[Tier, str]:
    """Return the titles of the tiers that the user may give, from the top down."""
    may_use_top = user.top_tier or user.may("manager")
    return {tier: title for tier, title in TIER_TITLES.items() if may_use_top or tier != TOP_TIER}


def require_tier(user: User, tier: Tier) -> None:
    """Refuse the request unless the user may give this tier."""
    if tier not in tiers_open_to(user):
        cure = f"choose normal, or ask a manager to allow it on the Account page or with wattherd user tier {user.name}"
        flask.abort(403, f"{user.name} may not use the tier {tier}; {cure} {tier}")
